"""Cut out part of a graph."""

from passes.core.prune import prune, with_predecessors
from passes.ir import GraphpassError, Model, ShapeAttr, Signature, Value
from passes.ir.guards import guard_of
from passes.ir.interface import DEFAULT_KEY
from passes.manager import Context, register_pass
from passes.ops import infer_shapes


@register_pass("extract")
def extract(
    model: Model, context: Context, *, inputs: tuple[str, ...] = (), outputs: tuple[str, ...] = ()
) -> None:
    """Keep only the part of the main graph that leads from some tensors to others.

    Each of `inputs` becomes a placeholder with its name, type and inferred shape; one of several outputs
    of a node, `node:1`, is named `node_1`. Original inputs stay where they are still needed, and so do
    initializers. `outputs` default to the model's own. Results are those of the original with `inputs`
    fed. A SavedModel is left with the one signature `serving_default`, keyed by node names.

    Example: `extract{inputs=[normalized],outputs=[pool/Mean]}` keeps a backbone without its preprocessing.
    """
    graph = model.graph
    cuts, ends = (
        [graph.value(name) for name in dict.fromkeys(side)] for side in (inputs, outputs or graph.outputs)
    )
    for value in (*cuts, *ends):
        if guard_of(value.node).frames:
            raise GraphpassError(f"{value.name} lies inside a loop, where it can be neither fed nor fetched")
        if value in cuts and not value.dtype.has_numpy:
            raise GraphpassError(f"{value.name} is of type {value.dtype}, which cannot be fed")
    infer_shapes(graph)
    placeholders = {value: _cut(value) for value in cuts}
    ends = [placeholders.get(value, value) for value in ends]

    needed = set(with_predecessors([*(value.node for value in ends), *map(graph.node, graph.targets)], set()))
    original = [
        value for value in map(graph.value, graph.inputs) if value.node in needed and value not in cuts
    ]
    fed = [*placeholders.values(), *original]
    graph.set_interface([value.name for value in fed], [value.name for value in ends], graph.targets)
    if model.signatures:
        sides = ({_key(value): value.name for value in side} for side in (fed, ends))
        model.signatures = {DEFAULT_KEY: Signature(*sides)}
        model.endpoints = {}
    graph.version += 1
    prune(model, context)


def _key(value: Value) -> str:
    return f"{value.node.name}_{value.index}" if value.index else value.node.name


def _cut(value: Value) -> Value:
    node, graph = value.node, value.node.graph
    attrs = {"dtype": value.dtype, "shape": ShapeAttr.of(value.shape)}
    if len(node.outputs) == 1:
        graph.rewrite(node, "Placeholder", (), attrs)
        for source in list(node.control_inputs):
            node.remove_control_input(source)
        return value
    placeholder = graph.add("Placeholder", (), attrs, name=f"{node.name}_{value.index}").output
    for user, position in list(value.uses):
        user.set_input(position, placeholder)
    return placeholder
