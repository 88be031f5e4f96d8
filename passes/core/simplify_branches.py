"""Take the one way that a constant condition leaves."""

from passes.core._call_sites import arguments_of, call_would_add_an_effect, functions_run_by
from passes.core._dead_branches import remove_dead_branches
from passes.core._loops import enters_body
from passes.ir import FunctionRef, Model, Node, has_effects
from passes.ir.semantics import CASE, IF, WHILE, function_has_effects, is_protected
from passes.manager import Context, register_pass


@register_pass("simplify-branches")
def simplify_branches(model: Model, context: Context) -> None:
    """Resolve Switch, If, Case and While where the condition is constant.

    The dead side of a Switch goes, and its Merge becomes an Identity; it stays if it is fetched, or if
    an op with effects runs only for its sake. An If or Case becomes a call of the branch taken, for
    `inline` to open. A While whose condition is false from the start gives back its inputs.

    Example: with `is_training` a constant false, only the inference side of each batch norm is left.
    """
    for graph in model.graphs:
        nodes = graph.find("Switch", "RefSwitch", *IF, *CASE, *WHILE)
        if switches := [node for node in nodes if node.op.endswith("Switch")]:
            remove_dead_branches(switches, context)
        for node in nodes:
            if node.is_removed or is_protected(node) or functions_run_by(node) is None:
                continue
            if node.op in WHILE:
                _skip_loop(node, context)
            elif (branch := _branch_taken(node)) is None:
                continue
            elif call_would_add_an_effect(node, model.functions[branch.name]):
                context.declined("constant_condition", "a call would run an effect that the branch skips")
            else:
                _call(node, branch)
                context.fired("constant_condition", node.name)


def _branch_taken(node: Node) -> FunctionRef | None:
    condition = node.inputs[0].constant
    if condition is None or condition.ndim or condition.dtype.kind not in "biu":
        return None
    if node.op in IF:
        branches, index = (node.attrs["else_branch"], node.attrs["then_branch"]), int(bool(condition))
    else:
        branches, index = node.attrs["branches"], int(condition)
    # The last branch of a Case is also its default.
    taken: FunctionRef = branches[index if 0 <= index < len(branches) else -1]
    return taken


def _call(node: Node, branch: FunctionRef) -> None:
    op = "StatefulPartitionedCall" if has_effects(node) else "PartitionedCall"
    arguments = arguments_of(node)
    node.add_control_input(node.inputs[0].node)
    node.graph.rewrite(node, op, arguments, {"f": branch, "Tout": [value.dtype for value in node.outputs]})


def _skip_loop(loop: Node, context: Context) -> None:
    graph = loop.graph
    if not loop.inputs or function_has_effects(graph.model, loop.attrs["cond"].name):
        return
    if enters_body(loop) is False:
        graph.rewrite(loop, "IdentityN", list(loop.inputs))
        context.fired("loop_never_entered", loop.name)
