"""Delete ops that pass their input on unchanged."""

from passes.core._barriers import is_barrier
from passes.ir import Model, Node, is_pure
from passes.ir.guards import guard_of
from passes.ir.replace import hand_over, needs_anchor
from passes.ir.semantics import (
    CONTROL_FLOW,
    IN_PLACE,
    MERGE,
    PLACEHOLDER,
    RETVAL,
    is_known_by_name,
    is_lowered,
    is_protected,
)
from passes.manager import Context, register_pass
from passes.ops import traits

# A control edge into one of these does not act like a control edge into its input.
_TAKES_NO_CONTROL = MERGE | {RETVAL, "ControlTrigger"}
_KEEPS_ITS_NAME = (CONTROL_FLOW - {"Merge", "Exit"}) | PLACEHOLDER


@register_pass("remove-identities")
def remove_identities(model: Model, context: Context) -> None:
    """Delete Identity, IdentityN, Snapshot, StopGradient, PreventGradient and NoOp.

    Control edges pass to the readers, and a fetched name to the producer. An Identity stays if it
    anchors a branch, reads a reference variable or copies to another device; a NoOp stays if it saves
    edges. Gradients of the result may differ, since nothing stops them any more.

    Example: `logits = Identity(MatMul(x, Identity(w)))` becomes `logits = MatMul(x, w)`.
    """
    for graph in model.graphs:
        if not graph.find("NoOp", *traits.IDENTITY):
            continue
        # Inputs first: otherwise the readers at the end of a chain would be moved once for each link.
        for node in graph.sorted_nodes():
            op, name = node.op, node.name
            if (op != "NoOp" and op not in traits.IDENTITY) or node.is_removed or not is_pure(node):
                continue
            if _remove_no_op(node) if op == "NoOp" else _remove_identity(node):
                context.fired("no_op" if op == "NoOp" else "identity", name)


def _saves_edges(sources: int, users: int) -> bool:
    return sources * users > sources + users


def _remove_no_op(node: Node) -> bool:
    if node.is_pinned or _saves_edges(len(node.control_inputs), len(node.control_users)):
        return False
    if any(map(is_protected, node.control_users)):
        return False
    node.graph.bypass(node)
    return True


def _remove_identity(node: Node) -> bool:
    graph = node.graph
    if not node.inputs or len(node.inputs) != len(node.outputs) or _is_a_needed_copy(node):
        return False
    if node.op != "Identity" and len(node.inputs) == 1:
        graph.rewrite(node, "Identity", node.inputs, {"T": node.output.dtype})
    if node.is_pinned:
        return node.op == "Identity" and _give_name_to_producer(node)
    if graph.replace(node, list(node.inputs)):
        return True
    return node.op == "Identity" and _move_control_to_users(node) and graph.replace(node, node.inputs[0])


def _is_a_needed_copy(node: Node) -> bool:
    users = node.successors
    if is_barrier(node):
        return True
    if node.op == "Snapshot" and (guard_of(node).effects or any(user.op in IN_PLACE for user in users)):
        return True
    if any(map(is_protected, users)) or any(is_protected(value.node) for value in node.inputs):
        return True
    is_elsewhere = bool(node.device) and any(
        value.node.device not in ("", node.device) for value in node.inputs
    )
    return is_elsewhere and any(user.device != node.device for user in users)


def _move_control_to_users(node: Node) -> bool:
    sources, users = list(node.control_inputs), list(dict.fromkeys(node.successors))
    if not sources or _saves_edges(len(sources), len(users)):
        return False
    # TensorFlow prunes what only an unread input of a lowered node waits for, but never its control inputs.
    if any(user.op in _TAKES_NO_CONTROL or is_lowered(user) for user in users):
        return False
    if node.control_users and needs_anchor(node.inputs[0].node):
        return False
    for source in sources:
        for user in users:
            user.add_control_input(source)
        node.remove_control_input(source)
    return True


def _give_name_to_producer(node: Node) -> bool:
    graph, value = node.graph, node.inputs[0]
    producer = value.node
    if value.index or producer.is_pinned or producer.op in _KEEPS_ITS_NAME or is_known_by_name(producer):
        return False
    if node.control_users and needs_anchor(producer):
        return False
    # Fetched under its own name, a lowered node computes all of its results, and what they wait for.
    if is_lowered(producer) and len(producer.outputs) > 1:
        return False
    if node.control_inputs and not (is_pure(producer) and len(producer.successors) == 1):
        return False
    for source in node.control_inputs:
        producer.add_control_input(source)
    name, node.is_pinned = node.name, False
    hand_over(node, producer, [(node.output, value)])
    graph.rename(producer, name)
    producer.is_pinned, value.is_output = True, node.output.is_output
    return True
