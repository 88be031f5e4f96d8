"""Putting the body of a function in the place of one call."""

from passes.ir.function import Function
from passes.ir.guards import guard_of
from passes.ir.library import nodes_that_must_run
from passes.ir.node import Node, Value
from passes.ir.replace import dependencies_that_matter
from passes.ir.semantics import CALL, ENTER, has_effects

_COLOCATION = b"loc:@"
# Deep nesting must not make names, and so the file, grow quadratically.
_LONGEST_PREFIX = 200


def splice(call: Node, function: Function, frames: set[str], keeps_names: bool = False) -> list[Node]:
    """Inline a call that fits the function; returns the new nodes, inputs first.

    A call starts once all its inputs are there, and ends once all its effects have happened. Where
    that matters, control edges say so. `frames` holds the graph's loop names, and gains the new ones.
    The new nodes are named after the call, unless it `keeps_names`.
    """
    graph = call.graph
    prefix = f"{call.name}/" if len(call.name) <= _LONGEST_PREFIX else "inlined/"
    needs = dependencies_that_matter(call)
    guard = guard_of(call)
    is_confined = guard.conditional or bool(guard.frames)
    start = None
    if needs:
        sources = [graph.anchor(each) if isinstance(each, Value) else each for each in needs]
        start = graph.add("NoOp", name=f"{prefix}start", control_inputs=sources, device=call.device)

    holds_inputs_back = is_confined or any(isinstance(each, Node) for each in needs)
    known: dict[Value, Value] = {}
    for argument, value in zip(function.arguments, call.inputs):
        known[argument] = value
        if start is not None and (holds_inputs_back or value.is_ref):
            name, attrs = prefix + argument.node.name, {"T": argument.dtype}
            held = graph.add(
                "Identity", [value], attrs, name=name, control_inputs=[start], device=call.device
            )
            known[argument] = held.output

    boundary = {*function.argument_nodes, *function.result_nodes, function.control_ret}
    copies = graph.copy_nodes(
        [node for node in function.sorted_nodes() if node not in boundary],
        known,
        "" if keeps_names else prefix,
    )
    if start is not None:
        for copy in copies.values():
            is_root = not copy.inputs and not copy.control_inputs
            if (is_root and is_confined) or has_effects(copy):
                copy.add_control_input(start)
    _adapt(call, copies, frames, prefix)

    # The call's own node goes on as the end of the body, with its name and its readers.
    must_run = [copies[node] for node in nodes_that_must_run(function) if node in copies]
    results = [known[value] for value in function.results]
    unread = [value.node for value in call.inputs]
    for source in [*must_run, *([start] if start is not None else [])]:
        call.add_control_input(source)
    types = tuple(value.dtype for value in call.outputs)
    if len(results) == 1:
        graph.rewrite(call, "Identity", results, {"T": types[0]})
    else:
        graph.rewrite(call, "IdentityN" if results else "NoOp", results, {"T": types} if results else None)
    graph.remove_if_unused(unread)
    return list(copies.values())


def _adapt(call: Node, copies: dict[Node, Node], frames: set[str], prefix: str) -> None:
    """Give the copies the call's device, loop names of their own, and each other's names to colocate with."""
    new_names = {
        _COLOCATION + old.name.encode(): _COLOCATION + new.name.encode() for old, new in copies.items()
    }
    new_frames: dict[str, str] = {}
    for copy in copies.values():
        # A function that is called by its name runs wholly on the caller's device.
        if call.device and not (copy.device and call.op in CALL):
            copy.set_device(call.device)
        if type(groups := copy.attrs.get("_class")) is tuple:
            copy.remove_attr("_class")
            if kept := [new_names[group] for group in groups if group in new_names]:
                copy.set_attr("_class", kept)
        if copy.op in ENTER:
            frame = copy.attr("frame_name")
            if frame not in new_frames:
                new_frames[frame] = _fresh_frame(prefix + frame, frames)
            copy.set_attr("frame_name", new_frames[frame])


def _fresh_frame(name: str, frames: set[str]) -> str:
    while name in frames:
        name = f"{name}_{len(frames)}"
    frames.add(name)
    return name
