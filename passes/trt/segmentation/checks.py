"""Taking a model's checks out of the way of its arithmetic, so that they cut no segment."""

from passes.ir import Graph, Model, Node, Value, is_pure
from passes.ir.calls import called_functions
from passes.ir.guards import guard_of, refresh_guards
from passes.ir.pruning import pruned_effects
from passes.ir.semantics import ARG, CONTROL_RET, PLACEHOLDER, RETVAL, WHILE, is_protected
from passes.manager import Context, register_pass
from passes.ops import infer_shapes
from passes.trt.segmentation import check_forms
from passes.trt.segmentation.check_forms import NOT_KEPT, constant, wait_at_exit
from passes.trt.segmentation.host_checks import (
    BESIDE_ATTR,
    HOST_ATTR,
    LARGE_INPUTS,
    RESULTS,
    SMALL_INPUTS,
    InputCones,
)

_FORMS = (
    check_forms.split_check_numerics,
    check_forms.flatten_guard,
    check_forms.flatten_switched_guard,
    check_forms.unformat_message,
    check_forms.hoist,
)
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_SOURCES = PLACEHOLDER | {ARG}
_SAME_ELEMENTS = frozenset({"Identity", "Reshape", "ExpandDims", "Squeeze"})


@register_pass("defer-checks")
def defer_checks(model: Model, context: Context) -> None:
    """Let pure ops run without waiting for Assert and CheckNumerics, so that no check cuts an engine in two.

    Results and effects still wait for every check that they did, so the same inputs raise an error. A check
    of the inputs' sizes runs on the host before the engine, and one of their integers beside it. Any other
    condition is one more result of the engine, also from inside a loop or a branch. A message keeps its
    text, and leaves out the values of large tensors that are not inputs.

    Example: `Gather(table, ids)` no longer waits for `Assert(All(ids < n))`, but the output does.
    """
    if not any(graph.find(*_CHECKS) for graph in model.graphs):
        return
    _drop_pruned(model, context)
    graphs = _callees_first(model)
    for graph in graphs:
        for form in _FORMS:
            infer_shapes(graph)
            for node in graph:
                if not is_protected(node) and form(node):
                    context.fired(form.__name__, node.name)
    # Only now is it known which functions still hold checks.
    for graph in _callees_first(model):
        if graph.find("Assert"):
            _defer(graph, context)
    callers = model.callers()
    for graph in reversed(graphs[:-1]):
        is_called = any(
            x.graph is model.graph or x.graph.name in model.functions for x in callers.get(graph.name, ())
        )
        if not is_called and graph.name not in model.endpoints:
            model.remove_function(graph.name)


def _drop_pruned(model: Model, context: Context) -> None:
    """TensorFlow skips a check that only an unread result or operand awaits; an engine would not."""
    for check in [node for node in pruned_effects(model) if node.op in _CHECKS and not is_protected(node)]:
        context.fired("pruned_check", check.name)
        if check.op == "Assert":
            check.graph.bypass(check)
        else:
            check.graph.rewrite(check, "Identity", check.inputs)


def _callees_first(model: Model) -> list[Graph]:
    """The graphs that a call of the model runs, less those that XLA compiles."""
    done: dict[Graph, None] = {}
    seen: set[Graph] = set()
    pending: list[tuple[Graph, bool]] = [(model.graph, False)]
    while pending:
        graph, is_ready = pending.pop()
        if is_ready:
            done[graph] = None
        elif graph not in seen:
            seen.add(graph)
            callers = [n for n in graph if HOST_ATTR not in n.attrs and not check_forms.is_compiled(n)]
            pending += [
                (graph, True),
                *((each, False) for node in callers for each in called_functions(node)),
            ]
    return list(done)


def _defer(graph: Graph, context: Context) -> None:
    refresh_guards(graph)
    infer_shapes(graph)
    cones = InputCones(graph)
    origins, waiters = _find_waiters(graph, cones)
    for check, origin in origins.items():
        context.fired("host_check" if origin <= SMALL_INPUTS else "deferred_check", check.name)
    # Checks share a call only if the same results wait for them: another signature may not make them all.
    groups: dict[object, list[Node]] = {}
    for check, origin in origins.items():
        key = origin, frozenset(node for node in waiters[check] if node not in origins)
        groups.setdefault(key if origin <= SMALL_INPUTS else check, []).append(check)
    awaited: dict[Node, dict[Node, None]] = {}
    for checks in groups.values():
        origin = origins[checks[0]]
        stand_in = cones.outline(checks, origin) if origin <= SMALL_INPUTS else checks[0]
        # An engine could fail on bad sizes, with a worse message.
        if origin == SMALL_INPUTS and all(map(_is_result_or_check, waiters[checks[0]])):
            stand_in.set_attr(BESIDE_ATTR, True)
        for check in checks:
            _release(check, origin, stand_in, origins)
            for node in waiters[check]:
                if origins.get(node, RESULTS) > SMALL_INPUTS:
                    awaited.setdefault(node, {})[stand_in] = None
    for node, stand_ins in awaited.items():
        _wait(node, list(stand_ins))
    leaving = [check for check, origin in origins.items() if origin <= SMALL_INPUTS]
    sources = [source for check in leaving for source in check.predecessors]
    graph.remove(*leaving)
    for check in [check for check in origins if not check.is_removed]:
        sources += check.predecessors
        data = [_cheap_data(value) for value in check.inputs[1:]]
        graph.rewrite(check, "Assert", [check.inputs[0], *data], {"summarize": check.attr("summarize")})
    graph.remove_if_unused(sources)


def _find_waiters(graph: Graph, cones: InputCones) -> tuple[dict[Node, int], dict[Node, list[Node]]]:
    """Each check's origin, and the results and effects that wait for it through pure ops."""
    origins: dict[Node, int] = {}
    waiters: dict[Node, list[Node]] = {}
    owed: dict[Node, dict[Node, None]] = {}
    after_effects: set[Node] = set()
    for node in graph.sorted_nodes():
        sources = node.predecessors
        inherited = [owed[source] for source in dict.fromkeys(sources) if source in owed]
        checks = inherited[0] if len(inherited) == 1 else {each: None for some in inherited for each in some}
        is_check = node.op == "Assert" and not (node.is_pinned or is_protected(node) or guard_of(node).frames)
        is_free = is_pure(node) or node.op in _SOURCES
        if not (is_free or is_check) or not after_effects.isdisjoint(sources):
            after_effects.add(node)
        must_wait = bool(checks) and not (node.op in _SOURCES or _may_run_unchecked(node))
        for check in checks if must_wait or node.is_pinned else ():
            waiters[check].append(node)
        if is_check:
            origins[node], waiters[node] = (
                RESULTS if node in after_effects else cones.origin(node.inputs[0]),
                [],
            )
            owed[node] = {**checks, node: None}
        elif checks and not must_wait:
            owed[node] = checks
    return origins, waiters


def _may_run_unchecked(node: Node) -> bool:
    """A loop may never end on values that a check would have stopped."""
    return is_pure(node) and (node.op not in WHILE or check_forms.is_bounded(node))


def _is_result_or_check(node: Node) -> bool:
    return node.op in (RETVAL, CONTROL_RET, "Assert") or _may_run_unchecked(node)


def _release(check: Node, origin: int, stand_in: Node, origins: dict[Node, int]) -> None:
    """Takes away the control edges that leave the check."""
    graph, condition = check.graph, check.inputs[0]
    for user in list(check.control_users):
        user.remove_control_input(check)
        if user in origins or user.op == CONTROL_RET:
            continue
        if origin <= SMALL_INPUTS:  # This edge leaves no engine, so it cuts none.
            user.add_control_input(stand_in)
        # The edge makes the user as dead as the check, or joins the condition to the user's segment.
        elif guard_of(check).conditional or origin == LARGE_INPUTS:
            user.add_control_input(graph.anchor(condition))


def _wait(node: Node, checks: list[Node]) -> None:
    graph = node.graph
    if node.op == RETVAL:
        attrs = {HOST_ATTR: True}
        node.set_input(
            0, graph.add("Identity", node.inputs, attrs, name="checked", control_inputs=checks).output
        )
    elif node.is_pinned and _may_run_unchecked(node):
        wait_at_exit(node, checks, {HOST_ATTR: True})
    else:
        for check in checks:
            node.add_control_input(check)


def _cheap_data(value: Value) -> Value:
    """What a message can show without a large extra output of an engine."""
    source = value
    while source.node.op in _SAME_ELEMENTS:
        source = source.node.inputs[0]
    if source.node.op in _SOURCES or source.node.op == "Const":
        return source
    return value if value.shape == () else constant(value.node.graph, NOT_KEPT)
