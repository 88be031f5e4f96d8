"""Compute before a loop what is the same in every iteration."""

from passes.core._call_sites import CallSites, attrs_without_hints, private_call_sites
from passes.core._failures import may_fail
from passes.core._loops import enters_body
from passes.core.prune import with_predecessors
from passes.ir import DType, Function, Model, Node, ShapeAttr, Value, has_effects, is_pure
from passes.ir.guards import guard_of
from passes.ir.semantics import is_protected
from passes.manager import Builder, Context, Declined, Outcome, apply_rules, register_pass, rule
from passes.ops import infer_shapes

# Carrying one more loop variable costs more than these do.
_CHEAP = frozenset({"Identity", "Reshape", "ExpandDims", "Squeeze", "Shape", "Size", "Rank", "Const"})


@register_pass("hoist-invariants")
def hoist_invariants(model: Model, context: Context) -> None:
    """Move ops that give the same value in every iteration of a loop to before it.

    It covers While and TensorFlow 1's loops. Only ops without effects move. Unless a While is known to run
    at least once, only those move that cannot raise an error.

    Example: in `while i < n: h = tanh(h + exp(bias))`, `exp(bias)` is computed once.
    """
    for sites in private_call_sites(model):
        loop = sites.nodes[0]
        if sites.is_loop and len(sites.nodes) == 1 and not loop.is_removed:
            guard = guard_of(loop)
            if not (guard.conditional or guard.frames) and (
                values := _worth_hoisting(loop, sites.functions[0])
            ):
                _hoist(sites, values)
                context.fired("loop_invariant", loop.name)
    if any(graph.find("Enter") for graph in model.graphs):
        apply_rules(model, [leave_frame], context, pure_only=True)


@rule("*")
def leave_frame(build: Builder) -> Outcome:
    """An op on what enters a TensorFlow 1 loop unchanged runs outside, and its result enters instead."""
    node, graph = build.node, build.graph
    if node.op == "Identity" or len(node.outputs) != 1 or not node.output.dtype.has_numpy:
        return None
    inside, enters = list[Node](), list[Node]()
    for value in node.inputs:
        source = value.node
        while source.op == "Identity" and is_pure(source):
            inside.append(source)
            source = source.inputs[0].node
        if _is_constant_enter(source):
            enters.append(source)
        elif value.tensor is not None and is_pure(source):
            inside.append(source)
        else:
            return None
    if not enters:
        return None
    if may_fail(node):
        return Declined("it could fail, and the loop may not run")

    outside, entering = Builder(enters[0]), iter(enters)
    inputs = [outside.constant(v.tensor) if v.tensor else next(entering).inputs[0] for v in node.inputs]
    entered = outside.like(enters[0], outside.like(node, *inputs))
    # The op stays as an Identity, which is dead after the last iteration as the op was.
    for waiting, replaced in ((entered.node, enters), (node, inside)):
        for source in [source for each in replaced for source in each.control_inputs]:
            waiting.add_control_input(source)
    graph.rewrite(node, "Identity", [entered])
    graph.remove_if_unused(inside)
    return True


def _is_constant_enter(node: Node) -> bool:
    return node.op == "Enter" and node.attr("is_constant") and not (has_effects(node) or is_protected(node))


def _worth_hoisting(loop: Node, body: Function) -> list[Value]:
    """The invariant values that the rest of the body reads."""
    unchanged = {a.node for a, b in zip(body.arguments, body.results) if a is b and a.dtype.has_numpy}
    if not any(len(node.output.uses) > 1 for node in unchanged):
        return []
    infer_shapes(body)
    is_entered = enters_body(loop)
    # Whether the node depends on an argument, and whether it has taken real work.
    invariant = dict.fromkeys(unchanged, (True, False))
    for node in body.sorted_nodes():
        sources = [invariant.get(value.node) for value in node.inputs]
        if None in sources or node.control_inputs or node.control_users or not is_pure(node):
            continue
        if node.op == "Const" or (node.inputs and _may_move(node, is_entered)):
            varies, worked = (any(facts[side] for facts in sources if facts) for side in (0, 1))
            invariant[node] = varies, worked or (varies and node.op not in _CHEAP and node.output.rank != 0)
    return [
        value
        for node, (_, worked) in invariant.items()
        for value in node.outputs
        if worked and any(user not in invariant for user, _ in value.uses)
    ]


def _may_move(node: Node, is_entered: bool | None) -> bool:
    if not node.outputs or not all(value.dtype.has_numpy for value in node.outputs):
        return False
    return bool(is_entered) or not may_fail(node)


def _hoist(sites: CallSites, values: list[Value]) -> None:
    (loop,), (body, condition) = sites.nodes, sites.functions
    graph = loop.graph
    needed = set(with_predecessors([value.node for value in values], set())) - set(body.argument_nodes)
    known = dict(zip(body.arguments, loop.inputs))
    copies = graph.copy_nodes(
        [node for node in body.sorted_nodes() if node in needed], known, f"{loop.name}/"
    )
    for copy in copies.values():
        copy.remove_attr("_class")
        copy.set_device(copy.device or loop.device)
        for source in loop.control_inputs if copy.inputs else ():
            copy.add_control_input(source)

    shapes = [ShapeAttr.of(value.shape) for value in values]
    for value, shape in zip(values, shapes):
        condition.add_argument(value.dtype, shape, "invariant")
        argument = body.add_argument(value.dtype, shape, "invariant")
        for user, position in list(value.uses):
            user.set_input(position, argument)
        body.add_result(argument, "invariant_output")
    body.remove_if_unused(value.node for value in values)

    attrs = attrs_without_hints(loop)
    types: list[DType] = [value.dtype for value in values]
    attrs["T"] = (*attrs["T"], *types)
    if attrs.get("output_shapes"):
        attrs["output_shapes"] = (*attrs["output_shapes"], *shapes)
    graph.rewrite(loop, loop.op, [*loop.inputs, *(known[value] for value in values)], attrs)
