"""A stand-in for a model that TensorFlow cannot run on this machine."""

from typing import NamedTuple

from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.ir.semantics import is_protected
from passes.manager import Pipeline
from passes.verify.native import native
from passes.verify.subject import Subject


class Lowered(NamedTuple):
    model: Model
    pipeline: str

    @property
    def note(self) -> str:
        return f"TensorFlow cannot run the original here, so the reference is its graph after {self.pipeline}"


def lower(model: Model) -> Lowered | None:
    """A copy without TPU ops, cuDNN ops and NCHW layouts; None if it has none, or they cannot be lowered."""
    nodes = [node for graph in model.graphs for node in graph]
    is_needed = {
        "lower-tpu": any(is_protected(node) or "TPU" in node.device for node in nodes),
        "lower-recurrent": any(node.op.startswith("CudnnRNN") for node in nodes),
        "convert-layout": any(node.attrs.get("data_format") in ("NCHW", "NCDHW") for node in nodes),
    }
    if not (text := ",".join(name for name in is_needed if is_needed[name])):
        return None
    try:
        report = Pipeline.built_in(text).run(copy := copy_model(model))
    except GraphpassError:
        return None
    return Lowered(copy, text) if any(record.changed for record in report.passes) else None


def lowered_native(model: Model) -> Subject:
    """As `native`, after whatever lowering the model needs."""
    lowered = lower(model)
    return native(model if lowered is None else lowered.model)
