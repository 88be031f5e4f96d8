"""Removing what jax2tf and Keras put around an XlaCallModule, which would keep its weights from folding."""

from passes.ir import Graph, Node, Value
from passes.ops import traits
from passes.tpu_partition.markers import cluster_name


def separate_results(end: Node) -> None:
    """Give each result of an inlined call its own Identity, so that none keeps the others alive.

    The same goes for the IdentityN of a custom gradient, which also forwards every weight.
    """
    users = [user for value in end.outputs for user in value.users if "_gradient_op_type" in user.attrs]
    for node in dict.fromkeys([end, *users]):
        if node.op != "IdentityN" or node.is_pinned:
            continue
        graph, waits = node.graph, list(node.control_inputs)
        for source, value in zip(node.inputs, node.outputs):
            if uses := list(value.uses):
                own = graph.add(
                    "Identity", [source], name=node.name, control_inputs=waits, device=node.device
                )
                for user, position in uses:
                    user.set_input(position, own.output)
        graph.rewrite(node, "NoOp", [])


def remove_sharding(graph: Graph) -> None:
    """jax2tf repeats the module's annotations on its arguments and results."""
    for node in graph.find("XlaSharding"):
        if not cluster_name(node):
            graph.rewrite(node, "Identity", node.inputs)


def remove_write_backs(graph: Graph) -> None:
    """Keras assigns every variable that is not trainable, such as a moving mean, the value that it had."""
    for node in graph.find("AssignVariableOp"):
        handle, read = node.inputs[0], _source(node.inputs[1]).node
        is_only_write = all(user is node or user.op == "ReadVariableOp" for user in handle.users)
        if is_only_write and read.op == "ReadVariableOp" and read.inputs[0] is handle and not node.is_pinned:
            graph.bypass(node)


def _source(value: Value) -> Value:
    while value.node.op in (*traits.IDENTITY, "EnsureShape"):
        value = value.node.inputs[value.index]
    return value
