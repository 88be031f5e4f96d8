"""Rewriting each way in which TensorFlow writes a check as a plain Assert, outside loops and branches."""

import itertools
from collections.abc import Sequence

import numpy as np

from passes.ir import DType, Function, Graph, Node, ShapeAttr, Tensor, Value, is_pure
from passes.ir.calls import called_functions, redirect
from passes.ir.copying import copy_function
from passes.ir.guards import guard_of
from passes.ir.semantics import CONTROL_FLOW, IF, WHILE, is_protected
from passes.ir.traversal import ancestors, before_identities
from passes.ops import infer_shapes, traits
from passes.trt.network.translate import SHAPE_OPS

# Stands in a message for a tensor that only the failing check would have read.
NOT_KEPT = b"(not kept)"
_INERT = frozenset({"Const", "Identity", "NoOp"})


def constant(graph: Graph, value: object, dtype: DType | None = None) -> Value:
    dtype = dtype or (DType.STRING if isinstance(value, bytes) else DType.BOOL)
    tensor = Tensor.of(np.array(value, dtype.numpy))
    return graph.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}, name="check/constant").output


def add_assert(like: Node, condition: Value, data: Sequence[Value], name: str) -> Node:
    attrs = {"summarize": like.attr("summarize", 3)}
    return condition.node.graph.add("Assert", [condition, *data], attrs, name=name)


def hand_over_waiters(old: Node, new: Node) -> None:
    for user in list(old.control_users):
        user.add_control_input(new)
        user.remove_control_input(old)


def _relays(node: Node) -> list[Node] | None:
    """The node and the Identities that read it, if nothing else reads any of them."""
    found = [node]
    for each in found:
        users = [user for value in each.outputs for user in value.users]
        if each.is_pinned or any(user.op != "Identity" for user in users):
            return None
        found += users
    return found


def _replace_by_assert(nodes: Sequence[Node], like: Node, inputs: Sequence[Value]) -> None:
    graph, members = nodes[0].graph, set(nodes)
    check = add_assert(like, inputs[0], inputs[1:], f"{nodes[0].name}/Assert")
    sources = [source for node in nodes for source in node.predecessors if source not in members]
    for node in nodes:
        for source in node.control_inputs:
            if source not in members:
                check.add_control_input(source)
        for user in [user for user in node.control_users if user not in members]:
            user.add_control_input(check)
            user.remove_control_input(node)
    graph.remove(*nodes)
    graph.remove_if_unused(sources)


def split_check_numerics(node: Node) -> bool:
    """CheckNumerics(x) becomes x, and an Assert that x is finite."""
    if node.op not in ("CheckNumerics", "CheckNumericsV2"):
        return False
    graph, x = node.graph, node.inputs[0]
    if x.rank is None or guard_of(node).frames:
        return False
    finite = graph.add("IsFinite", [x], name=f"{node.name}/finite").output
    axes = constant(graph, range(x.rank), DType.INT32)
    everywhere = graph.add("All", [finite, axes], name=f"{node.name}/all").output
    message = constant(graph, f"{node.attr('message')} : Tensor had NaN or Inf values".encode())
    check = add_assert(node, everywhere, [message], f"{node.name}/Assert")
    graph.rewrite(node, "Identity", [x])
    node.add_control_input(check)
    return True


def flatten_guard(node: Node) -> bool:
    """`tf.Assert` wraps itself in an If, so that it need not copy its data from a GPU."""
    branches = called_functions(node) if node.op in IF else []
    if not branches or node.inputs[0].dtype is not DType.BOOL or node.inputs[0].rank not in (0, None):
        return False
    functions = node.graph.model.functions
    passing, failing = (functions[node.attr(key).name] for key in ("then_branch", "else_branch"))
    active = [each for each in (*passing.body, *failing.body) if each.op not in _INERT]
    if [(each.op, each.graph) for each in active] != [("Assert", failing)] or not (nodes := _relays(node)):
        return False
    outer = dict(zip(failing.arguments, node.inputs[1:]))
    condition, *data = map(before_identities, active[0].inputs)
    is_false = condition.constant is not None and not condition.constant.any()
    if not is_false and before_identities(outer.get(condition, condition)) is not before_identities(
        node.inputs[0]
    ):
        return False
    node.graph.copy_nodes(dict.fromkeys(each.node for each in data if each not in outer), outer)
    _replace_by_assert(nodes, active[0], [node.inputs[0], *(outer[each] for each in data)])
    return True


def flatten_switched_guard(merge: Node) -> bool:
    """The same guard in TensorFlow 1: Switches on the condition, and a Merge that is only waited for."""
    if merge.op != "Merge" or len(merge.inputs) != 2 or guard_of(merge).frames:
        return False
    region = ancestors([merge], stop_at=lambda node: node is not merge and node.op not in {*_INERT, "Assert"})
    switches = {each: None for node in region for each in node.predecessors if each not in region}
    if not switches or any(each.op != "Switch" for each in switches):
        return False
    predicate = before_identities(next(iter(switches)).inputs[1])
    checks = [node for node in region if node.op == "Assert"]
    if len(checks) != 1 or any(before_identities(each.inputs[1]) is not predicate for each in switches):
        return False
    condition, *data = map(before_identities, checks[0].inputs)
    is_switched = condition.node in switches and before_identities(condition.node.inputs[0]) is predicate
    if not (is_switched and condition.index == 0) or not (relays := _relays(merge)):
        return False
    # The pivots that nothing reads.
    pivots = [user for each in switches for user in each.successors if user.op in _INERT and not user.is_used]
    inside = [node for node in (*region, *switches, *pivots) if node.op != "Const" or node.control_inputs]
    members = {*inside, *relays}
    if any(node.is_pinned or not members.issuperset(node.successors) for node in inside if node is not merge):
        return False
    known = {each: each.node.inputs[0] for each in data if each.node in switches}
    merge.graph.copy_nodes(dict.fromkeys(each.node for each in data if each not in known), known)
    nodes = list(dict.fromkeys([*relays, *inside]))
    _replace_by_assert(nodes, checks[0], [predicate, *(known[each] for each in data)])
    return True


def unformat_message(node: Node) -> bool:
    """An Assert prints its data by itself, so its message needs no string op, nor TensorFlow for one."""
    if node.op != "Assert" or guard_of(node).frames:
        return False
    graph, data, pending = node.graph, [], list(reversed(node.inputs[1:]))
    while pending:
        maker = before_identities(value := pending.pop()).node
        if maker.op == "StringFormat":
            first, *texts = maker.attr("template").split(maker.attr("placeholder"))
            parts = [first, *itertools.chain.from_iterable(zip(maker.inputs, texts))]
            pending += [constant(graph, x.encode()) if type(x) is str else x for x in reversed(parts) if x]
        elif maker.op in ("AsString", "StringJoin", *traits.ADD) and value.dtype is DType.STRING:
            pending += reversed(maker.inputs)
        else:
            data.append(value)
    if data == node.inputs[1:]:
        return False
    sources = node.predecessors
    graph.rewrite(node, "Assert", [node.inputs[0], *data], {"summarize": node.attr("summarize")})
    graph.remove_if_unused(sources)
    return True


def is_compiled(node: Node) -> bool:
    """XLA ignores checks, so the model does not make them."""
    holders = [node.attrs, *(function.attrs for function in called_functions(node))]
    return any(attrs.get("_XlaMustCompile") for attrs in holders)


def hoist(node: Node) -> bool:
    """The functions of a loop, branch or call return whether their checks held, and the caller asserts it."""
    model, functions = node.graph.model, called_functions(node)
    if (
        is_compiled(node)
        or any(each.name in model.endpoints for each in functions)
        or node.op in model.functions
    ):
        return False
    impure = [each for function in functions for each in function.body if not is_pure(each)]
    for function in functions if impure else ():
        infer_shapes(function)
    if not impure or any(each.op != "Assert" or each.inputs[0].rank != 0 for each in impure):
        return False
    if guard_of(node).frames or len(set(functions)) < len(functions):
        return False
    if node.op in WHILE and any(each.graph.name != node.attr("body").name for each in impure):
        return False
    may_not_end = node.op in WHILE and not is_bounded(node)
    for function in functions:  # Other nodes may call the same functions.
        redirect(node, function.name, copy_function(function, model).name)
    waiters, functions = list(node.control_users), called_functions(node)
    waiters += [user for value in node.outputs for user in value.users]
    checks = []
    for inner in [each for function in functions for each in function.find("Assert")]:
        held = _carry(node, inner, may_not_end) if node.op in WHILE else _return(node, inner, functions)
        texts = [before_identities(each) for each in inner.inputs[1:]]
        known: dict[Value, Value] = {}
        node.graph.copy_nodes(dict.fromkeys(each.node for each in texts if each.tensor is not None), known)
        data = [known.get(each) or constant(node.graph, NOT_KEPT) for each in texts]
        checks.append(check := add_assert(inner, held, data, f"{node.name}/Assert"))
        for earlier in checks[-2:-1]:
            check.add_control_input(earlier)
        sources = inner.predecessors
        for user in list(inner.control_users):
            user.remove_control_input(inner)
        inner.graph.remove(inner)
        inner.graph.remove_if_unused(sources)
    for user in waiters:
        user.add_control_input(checks[-1])
    if node.is_pinned:
        wait_at_exit(node, checks[-1:], {})
    return True


def _carry(loop: Node, check: Node, stops: bool) -> Value:
    """Adds a loop variable that stays true while the check holds."""
    functions = loop.graph.model.functions
    condition, body = (functions[loop.attr(key).name] for key in ("cond", "body"))
    so_far, tested = (each.add_argument(DType.BOOL, ShapeAttr(()), "held") for each in (body, condition))
    body.add_result(body.add("LogicalAnd", [so_far, check.inputs[0]], name="held").output, "held")
    if stops and condition.results[0].dtype is DType.BOOL:
        both = condition.add("LogicalAnd", [condition.results[0], tested], name="held").output
        condition.result_nodes[0].set_input(0, both)
    return _add_output(loop, [*loop.inputs, constant(loop.graph, True)], "T")


def _return(node: Node, check: Node, functions: Sequence[Function]) -> Value:
    for function in functions:
        function.add_result(check.inputs[0] if function is check.graph else constant(function, True), "held")
    return _add_output(node, list(node.inputs), "Tout")


def _add_output(node: Node, inputs: list[Value], types_key: str) -> Value:
    attrs, count = dict(node.attrs), len(node.outputs)
    attrs[types_key] = (*attrs[types_key], DType.BOOL)
    for key in ("output_shapes", "_output_shapes"):
        if attrs.get(key) and len(attrs[key]) == count:
            attrs[key] += (ShapeAttr(()),)
    node.graph.rewrite(node, node.op, inputs, attrs)
    return node.outputs[-1]


def is_bounded(loop: Node) -> bool:
    """Whether sizes and constants alone decide how often a While runs."""
    if not called_functions(loop):
        return False
    condition, body = (loop.graph.model.functions[loop.attr(key).name] for key in ("cond", "body"))

    def leaves(value: Value) -> list[Node]:
        cone = ancestors([value.node], stop_at=lambda node: node.op in SHAPE_OPS)
        return [node for node in cone if node.op != "Const" and (not is_pure(node) and node.op != "Assert")]

    def positions(function: Function, result: Value) -> list[int]:
        found = leaves(result)
        return [at for at, argument in enumerate(function.argument_nodes) if argument in found]

    deciding = positions(condition, condition.results[0])
    for position in deciding:
        deciding += [each for each in positions(body, body.results[position]) if each not in deciding]
    return not any(leaves(loop.inputs[position]) for position in deciding)


def wait_at_exit(node: Node, checks: Sequence[Node], attrs: dict[str, bool]) -> None:
    """Makes the callers of a fetched node wait for the checks, but not its readers in the graph."""
    graph = node.graph
    if node.outputs and node.op not in CONTROL_FLOW and not is_protected(node):
        known = {value: value for value in node.inputs}
        copy = graph.copy_nodes([node], known)[node]
        for source in list(node.control_inputs):
            copy.add_control_input(source)
            node.remove_control_input(source)
        hand_over_waiters(node, copy)
        for value in node.outputs:
            for user, position in list(value.uses):
                user.set_input(position, known[value])
        fetched = copy.outputs[: 1 + max((v.index for v in node.outputs if v.is_output), default=0)]
        graph.rewrite(node, "Identity" if len(fetched) == 1 else "IdentityN", fetched, attrs)
    for check in checks:
        node.add_control_input(check)
