"""Delete checks and printing."""

from passes.ir import Model, Node
from passes.ir.guards import guard_of
from passes.ir.semantics import is_protected
from passes.manager import Context, register_pass

_WITHOUT_OUTPUT = ("Assert", "PrintV2")
_PASSING_ON = (
    "CheckNumerics",
    "CheckNumericsV2",
    "Print",
    "DebugIdentity",
    "DebugIdentityV2",
    "DebugIdentityV3",
)


@register_pass("strip-debug")
def strip_debug(model: Model, context: Context) -> None:
    """Delete Assert, CheckNumerics, Print and the debugger's ops, with what only they needed.

    Results stay the same for inputs that pass the checks. Other inputs no longer raise their error.

    Example: `strip-debug,default` turns `CheckNumerics(MatMul(x, w))` into the MatMul.
    """
    for graph in model.graphs:
        for node in graph.find(*_WITHOUT_OUTPUT, *_PASSING_ON):
            if not is_protected(node):
                _strip(node)
                context.fired("debug_op", node.name)


def _strip(node: Node) -> None:
    graph = node.graph
    kept = node.inputs[:1] if node.op in _PASSING_ON else []
    dropped = node.inputs[len(kept) :]
    if kept:
        graph.rewrite(node, "Identity", kept)
    # The node must still be dead, and in a loop, whenever those inputs are.
    for value in dropped:
        if guard_of(value.node).conditional or guard_of(value.node).frames:
            node.add_control_input(graph.anchor(value))
    if not kept:
        graph.rewrite(node, "NoOp", ())
    graph.remove_if_unused(value.node for value in dropped)
