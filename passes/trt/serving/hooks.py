"""Editing a model so that stock TensorFlow calls back into Python for its engines and plugins.

A TensorFlow kernel cannot call a function, so the choice between an engine and its native function
is made in the graph: the callback also says whether it ran, a Switch makes the other side dead, and
a Merge takes whichever is live.
"""

from collections.abc import Callable, Collection, Sequence

from passes.ir import DType, Graph, GraphpassError, Node, Value
from passes.ir.semantics import CONTROL_FLOW
from passes.trt.segmentation.stages import group_by_stage


def islands(graph: Graph, inside: Collection[Node]) -> list[list[Node]]:
    """Groups neighbouring engines and plugins, in order, so that arrays between them stay on the GPU."""
    ordered = graph.sorted_nodes()
    # One dead input would kill a whole group.
    if any(node.op in CONTROL_FLOW for node in ordered):
        return [[node] for node in ordered if node in inside]
    number = {node: index for index, node in enumerate(ordered)}
    predecessors = [[number[source] for source in node.predecessors] for node in ordered]
    groups = group_by_stage(predecessors, [node in inside or None for node in ordered])
    return [[ordered[index] for index in group] for group in groups]


def boundary(island: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    """What goes in, and all the outputs of each member that something outside needs."""
    members = set(island)
    inputs = [value for node in island for value in node.inputs if value.node not in members]
    outputs = [value for node in _exits(island) for value in node.outputs]
    for value in (*inputs, *outputs):
        if value.dtype is DType.UNKNOWN:
            raise GraphpassError(
                f"the type of {value.name!r} cannot be told: declare the ranks of the inputs"
            )
    return list(dict.fromkeys(inputs)), outputs


def _exits(island: Sequence[Node]) -> list[Node]:
    members = set(island)
    return [node for node in island if node.is_pinned or not members.issuperset(node.successors)]


def install(island: Sequence[Node], token: str, host_token: Callable[[Node], str | None]) -> None:
    """Makes the callback `token` compute the island. Fetched names and control edges stay as they are.

    The callback takes the boundary's inputs, and gives whether it ran and then the outputs. Where
    `host_token` gives one, that callback replaces a member whose op TensorFlow does not know.
    """
    graph, members = island[0].graph, set(island)
    inputs, outputs = boundary(island)
    exits = _exits(island)
    prefix = f"{island[-1].name}/graphpass/"
    waits_for = dict.fromkeys(s for node in island for s in node.control_inputs if s not in members)
    attrs = {"token": token, "Tout": (DType.BOOL, *(value.dtype for value in outputs))}
    ran, *results = graph.add(
        "PyFunc", inputs, attrs, name=prefix + "engine", control_inputs=waits_for
    ).outputs

    did_not_run = graph.add("Switch", [ran, ran], name=prefix + "ran").outputs[0]
    pivot = graph.add("Identity", [did_not_run], name=prefix + "fallback")
    native = {value: value for value in inputs}
    for member, copy in graph.copy_nodes(island, native, prefix).items():
        copy.add_control_input(pivot)
        if (replacement := host_token(member)) is not None:
            types = tuple(value.dtype for value in copy.outputs)
            graph.rewrite(copy, "PyFunc", copy.inputs, {"token": replacement, "Tout": types})

    merged = {}
    for value, result in zip(outputs, results):
        fast = graph.add("Switch", [result, ran], name=prefix + "result").outputs[1]
        merged[value] = graph.add("Merge", [native[value], fast], name=prefix + "either").output
    for node in exits:
        shapes = {key: value for key, value in node.attrs.items() if key == "_output_shapes"}
        graph.rewrite(node, "IdentityN", [merged[value] for value in node.outputs], shapes)
        for source in list(node.control_inputs):
            node.remove_control_input(source)
    graph.remove(*members.difference(exits))
