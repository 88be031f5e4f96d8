"""Fused recurrent ops as plain ops and While loops."""

from passes.core._recurrent import blocks, cudnn
from passes.ir import Graph, Model
from passes.ir.library import used_functions
from passes.manager import Context, apply_rules, register_condition, register_pass

_RULES = [
    blocks.lstm_cell,
    blocks.gru_cell,
    blocks.block_lstm,
    cudnn.cudnn_rnn,
    cudnn.pack_cudnn_weights,
    cudnn.unpack_cudnn_weights,
]
_OPS = frozenset(op for each in _RULES for op in each.pattern.ops)


@register_condition("has-fused-recurrent-ops")
def has_fused_recurrent_ops(model: Model) -> bool:
    return any(not _OPS.isdisjoint(graph.op_types()) for graph in _graphs(model))


@register_pass("lower-recurrent")
def lower_recurrent(model: Model, context: Context) -> None:
    """Write BlockLSTM, LSTMBlockCell, GRUBlockCell and the CudnnRNN ops as plain ops and While loops.

    The result converts to TensorRT, and runs on a CPU even where the original needs cuDNN. It rounds in
    another order. The inputs of all steps are multiplied by their weights at once, before the loop. A
    CudnnRNN stays if it applies dropout, skips its input weights or feeds a gradient.

    Example: a bidirectional CudnnRNNV3 of two layers becomes four loops.
    """
    for graph in _graphs(model):
        apply_rules(graph, _RULES, context)


def _graphs(model: Model) -> list[Graph]:
    """Keras 2 saves a cuDNN version of each layer, which nothing calls. TensorFlow swaps it in on a GPU."""
    return [
        model.graph,
        *(model.functions[name] for name in used_functions(model) if name in model.functions),
    ]
