"""The one thing most worth doing after a conversion."""

import shlex
from collections.abc import Mapping

from passes.core._flags import binding_for_inference
from passes.ir import Model, Node
from passes.ir.dataflow import Dataflow
from passes.ops.flops import flop_count
from passes.trt.conversion.native import runner_of
from passes.trt.conversion.report import ConversionSection

_UNRANKED = "the rank of the input"
# With this share of the arithmetic in engines, the rest is not what takes the time.
_MOST = 0.9


def _keys(model: Model) -> dict[str, str]:
    """What `--shape` calls each input, by tensor name."""
    return {name: key for each in model.signatures.values() for key, name in each.inputs.items()}


def blame_unranked_inputs(model: Model, native: Mapping[Node, str]) -> dict[Node, str]:
    """The reasons, with the input named where its unknown rank is the cause."""
    reasons, keys = dict(native), _keys(model)
    unranked = [value for value in map(model.graph.value, model.graph.inputs) if value.shape is None]
    for source in unranked if native else ():
        reached = Dataflow(model).forward(
            [source], lambda node: any(value.shape is None for value in node.outputs)
        )
        for node in native:
            if "rank" in native[node] and any(
                value in reached and value.shape is None for value in node.inputs
            ):
                reasons[node] = f"{_UNRANKED} {keys.get(source.name, source.name)!r} is unknown"
    return reasons


def flag_advice(model: Model) -> str:
    """Empty unless a training flag is fed. Outlining hides what reads one, so this comes first."""
    binding = binding_for_inference(model)
    return (
        ""
        if binding is None
        else f"fix the training flags with --pipeline {shlex.quote(f'{binding},default')}"
    )


def next_step(model: Model, section: ConversionSection, native: Mapping[Node, str]) -> str:
    if unranked := next((reason for reason in native.values() if reason.startswith(_UNRANKED)), None):
        return f"{unranked}: give it with --shape"
    share = sum(engine.share for engine in section.engines)
    holdouts = [
        node for node in native if not node.callees and (share < _MOST or runner_of(node) == "tensorflow")
    ]
    if holdouts and (share < _MOST or all(map(_is_numeric, holdouts))):
        worst = max(holdouts, key=flop_count)
        return f"get {worst.written_op} (such as {worst.name!r}) into an engine; {native[worst]}"
    if any(engine.precision == "fp32" for engine in section.engines):
        return "try --precision fp16"
    if section.table is None:
        return "check the engines on real inputs with --feed"
    return "time it on your GPU with graphpass bench"


def _is_numeric(node: Node) -> bool:
    return all(value.dtype.is_floating or value.dtype.is_integer for value in (*node.inputs, *node.outputs))
