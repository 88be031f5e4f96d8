"""Take the one way that a constant condition leaves."""

from passes.core._call_sites import arguments_of, functions_run_by, may_skip_effects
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
    `inline` to open. A While whose condition is false from the start gives back its inputs. They all
    stay in a model where TensorFlow skips an effect that only an unread result or operand of one waits for.

    Example: with `is_training` a constant false, only the inference side of each batch norm is left.
    """
    skips_effects = may_skip_effects(model)
    for graph in model.graphs:
        nodes = graph.find("Switch", "RefSwitch", *IF, *CASE, *WHILE)
        if switches := [node for node in nodes if node.op.endswith("Switch")]:
            remove_dead_branches(switches, context)
        for node in nodes:
            if node.is_removed or is_protected(node) or functions_run_by(node) is None:
                continue
            branch = None if node.op in WHILE else _branch_taken(node)
            if branch is None and not _is_never_entered(node):
                continue
            name = "loop_never_entered" if branch is None else "constant_condition"
            if skips_effects(node):
                context.declined(name, "it could run an effect that TensorFlow skips")
                continue
            if branch is None:
                graph.rewrite(node, "IdentityN", list(node.inputs))
            else:
                _call(node, branch)
            context.fired(name, node.name)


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


def _is_never_entered(node: Node) -> bool:
    if node.op not in WHILE or not node.inputs:
        return False
    return not function_has_effects(node.graph.model, node.attrs["cond"].name) and enters_body(node) is False
