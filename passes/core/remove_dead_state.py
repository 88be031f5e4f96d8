"""Delete the updates of variables that no output can observe."""

from collections import Counter
from collections.abc import Collection, Mapping

from passes.formats.saved_model.origin import ModelOrigin
from passes.formats.variables.uses import FORWARDING, READING, VARIABLE_OPS
from passes.ir import Function, Model, Node, Value, is_pure
from passes.ir.calls import called_functions, first_argument, is_loop_body
from passes.ir.semantics import CONTROL_FLOW, RETVAL, SWITCH, WHILE, is_protected
from passes.ir.traversal import ancestors
from passes.manager import Context, register_pass

_WRITING = frozenset(
    {"Assign", "AssignAdd", "AssignSub", "RngReadAndSkip", "RngSkip"}
    | {"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"}
)


@register_pass("remove-dead-state")
def remove_dead_state(model: Model, context: Context) -> None:
    """Delete the updates of a stored variable whose value reaches nothing but those updates.

    `freeze-variables` can then freeze it. Every output stays the same, on later calls too. A variable
    that Python code can read on the loaded model keeps its updates, unless it seeds random numbers.

    Example: the counter that seeds a Keras LSTM's dropout is no longer advanced at inference.
    """
    graph, callers = model.graph, model.callers()
    meta = model.origin.meta if isinstance(model.origin, ModelOrigin) else None
    visible = meta.objects.attributes if meta and meta.objects else set()
    serving = ancestors(graph.value(name).node for name in graph.outputs)
    called = set(
        model.reachable_functions([*model.endpoints, *(n for node in serving for n in node.callees)])
    )
    shared_names = Counter(_shared_name(node) for each in model.graphs for node in each.find(*VARIABLE_OPS))
    for name in model.variables:
        if name not in graph or shared_names[_shared_name(graph.node(name))] != 1:
            continue
        aliases = _aliases(graph.node(name), callers)
        uses = [] if aliases is None else [use for value in aliases for use in value.uses]
        writes = {node: None for node, position in uses if node.op in _WRITING and position == 0}
        if name in visible and not _is_generator(name, writes):
            continue
        # Initializers, and updates that a caller runs for their own sake, stay.
        dead = [
            node for node in writes if not node.is_pinned and (node in serving or node.graph.name in called)
        ]
        if dead and aliases is not None and not _is_observed(aliases, writes):
            for node in dead:
                if _remove_write(node):
                    context.fired("dead_update", node.name)


def _shared_name(variable: Node) -> str:
    return str(variable.attrs.get("shared_name") or variable.name)


def _is_generator(name: str, writes: Collection[Node]) -> bool:
    """Whether it is the state of a Keras SeedGenerator or of a tf.random.Generator."""
    return "seed_generator_state" in name or all(node.op.startswith("Rng") for node in writes)


def _aliases(variable: Node, callers: Mapping[str, list[Node]]) -> dict[Value, None] | None:
    """Every value that is this variable's handle or reference. None if one may also be another's."""
    model = variable.graph.model
    captured = {
        argument.output: capture
        for name, captures in model.endpoints.items()
        for capture, argument in zip(reversed(captures), reversed(model.functions[name].argument_nodes))
    }
    pending = [variable.output, *(value for value, name in captured.items() if name == variable.name)]
    aliases: dict[Value, None] = {}
    for value in pending:
        if value not in aliases:
            aliases[value] = None
            pending += [each for user, position in value.uses for each in _passed_on(user, position)]
    for value in aliases:
        if isinstance(function := value.node.graph, Function) and value.node in function.argument_nodes:
            position = function.argument_nodes.index(value.node)
            is_foreign = function.name in model.endpoints and captured.get(value) != variable.name
            if is_foreign or not all(
                _passes(node, position, function, aliases) for node in callers[function.name]
            ):
                return None
    return aliases


def _passed_on(user: Node, position: int) -> list[Value]:
    """Where a handle or a reference goes next."""
    is_reference = user.inputs[position].is_ref
    if position == 0 and (user.op in FORWARDING or user.op in _WRITING):
        return [value for value in user.outputs if (value.is_ref if is_reference else user.op in FORWARDING)]
    if is_reference or position < first_argument(user):
        return []
    arguments = [function.arguments[position - first_argument(user)] for function in called_functions(user)]
    return [*arguments, user.outputs[position]] if arguments and user.op in WHILE else arguments


def _passes(caller: Node, position: int, function: Function, aliases: Mapping[Value, None]) -> bool:
    if function not in called_functions(caller):
        return False
    is_kept = not is_loop_body(caller, function) or function.results[position] in aliases
    return is_kept and caller.inputs[position + first_argument(caller)] in aliases


def _is_observed(aliases: Mapping[Value, None], writes: Mapping[Node, None]) -> bool:
    """Whether the variable's value can reach an output, a branch's condition or any other effect."""
    pending, seen = list(aliases), set(aliases)
    for value in pending:
        graph = value.node.graph
        if value.is_output and value.name in graph.outputs:
            return True
        for user, position in value.uses:
            if is_protected(user) or (user.op in SWITCH and position):
                return True
            if value in aliases and (_passed_on(user, position) or _returns_to_its_loop(user)):
                continue
            is_read = value in aliases and (user.op in READING or (value.is_ref and _reads_reference(user)))
            if not (is_read or user in writes or is_pure(user) or user.op in CONTROL_FLOW):
                return True
            pending += [each for each in user.outputs if each not in seen]
            seen.update(user.outputs)
    return False


def _reads_reference(node: Node) -> bool:
    """Whether it would be pure if its operands were plain values."""
    definition = node.definition
    return definition is not None and not (definition.is_stateful or definition.has_refs or node.callees)


def _returns_to_its_loop(node: Node) -> bool:
    """Whether it is a result that hands the argument at its position on to the next iteration."""
    function = node.graph
    if node.op != RETVAL or not isinstance(function, Function):
        return False
    callers = function.model.callers()[function.name]
    is_body = bool(callers) and all(is_loop_body(each, function) for each in callers)
    return is_body and function.arguments[function.result_nodes.index(node)] is node.inputs[0]


def _remove_write(node: Node) -> bool:
    graph = node.graph
    if any(value.uses and not value.is_ref for value in node.outputs):
        return False
    # Readers of the updated reference read the variable itself.
    for user, position in [use for value in node.outputs for use in value.uses]:
        user.set_input(position, node.inputs[0])
        user.add_control_input(node)
    graph.bypass(node)
    return True
