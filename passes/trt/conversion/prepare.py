"""The passes that make a model ready for converting."""

from passes.core.set_shapes import fix_input_shapes
from passes.formats.graphdef import attachments
from passes.ir import FunctionRef, Model
from passes.ir.library import SEGMENT_ATTR, is_marked
from passes.ir.semantics import PLACEHOLDER
from passes.manager import register_pass
from passes.trt.engines.node import ENGINE_ATTR
from passes.trt.engines.shape_ranges import parse_scenarios


def has_engines(model: Model) -> bool:
    return any(is_marked(node) for graph in model.graphs for node in graph)


@register_pass("dissolve-engines")
def dissolve_engines(model: Model) -> None:
    """Turn every engine and segment back into an ordinary call, which `inline` then removes.

    Example: an engine with two plans becomes `PartitionedCall(x, f=...)`, and its plans are dropped.
    """
    for graph in model.graphs:
        for node in filter(is_marked, graph):
            for key in (ENGINE_ATTR, SEGMENT_ATTR, attachments.NAMES_ATTR):
                node.remove_attr(key)
            callee = node.attrs.get("f")
            if isinstance(callee, FunctionRef) and callee.name in model.functions:
                model.functions[callee.name].attrs.pop("_noinline", None)


@register_pass("declare-ranks")
def declare_ranks(model: Model, *, shapes: tuple[str, ...]) -> None:
    """Give inputs of unknown rank the rank of their `shapes`, without which nothing converts.

    Example: with `shapes=["x=1x64"]`, an input `x` of any rank gets the shape `[?,?]`.
    """
    scenarios = parse_scenarios(model, shapes)
    for name in scenarios[0]:
        value = model.graph.value(name)
        ranks = {len(scenario[name][0]) for scenario in scenarios}
        if value.shape is None and value.node.op in PLACEHOLDER and len(ranks) == 1:
            fix_input_shapes(model, {name: [None] * ranks.pop()})
