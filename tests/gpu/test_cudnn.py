"""`lower-recurrent` against real cuDNN, which PyTorch calls: its packing of weights, and its results."""

import numpy as np
import pytest

import passes.trt
from tests.core.cudnn_layers import INPUTS, STEPS, UNITS, VARIANTS

pytestmark = pytest.mark.gpu


def run_cudnn(case):
    """cuDNN's vector of parameters, and its outputs."""
    torch = pytest.importorskip("torch")
    if not (torch.cuda.is_available() and torch.backends.cudnn.is_available()):
        pytest.skip("PyTorch has no cuDNN")
    torch.manual_seed(0)
    kind, _, activation = case.mode.partition("_")
    options = {"nonlinearity": activation} if activation else {}
    options |= {"proj_size": case.projection} if case.projection else {}
    layers = getattr(torch.nn, kind.upper())(
        INPUTS, UNITS, case.layers, bidirectional=case.directions == 2, **options
    )
    # This moves each weight to where cuDNN says that it belongs, in one buffer.
    layers.cuda().flatten_parameters()
    params = torch.empty(0, device="cuda").set_(layers.weight_ih_l0.untyped_storage())
    assert params.numel() == sum(each.numel() for each in layers.parameters())

    x, *states = (torch.from_numpy(each).cuda() for each in case.inputs())
    lengths = case.lengths or [STEPS] * x.shape[1]
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    packed, last = layers(packed, tuple(states) if kind == "lstm" else states[0])
    output, _ = torch.nn.utils.rnn.pad_packed_sequence(packed, total_length=STEPS)
    results = [output, *(last if kind == "lstm" else [last])]
    return params.cpu().numpy(), [each.detach().cpu().numpy() for each in results]


@pytest.mark.parametrize("case", VARIANTS, ids=str)
def test_an_engine_gives_what_cudnn_does(case, tmp_path):
    params, expected = run_cudnn(case)
    model, feeds = case.model(params)
    passes.trt.convert(model, pipeline="lower-recurrent,default", require_full=True)
    model.save(tmp_path / "model.pb")
    outputs = passes.trt.load(tmp_path / "model.pb", strict=True).signatures["serving_default"](**feeds)
    for index, want in enumerate(case.laid_out(expected)):
        # Both multiply in TF32.
        np.testing.assert_allclose(outputs[f"out{index}"], want, atol=3e-3)
