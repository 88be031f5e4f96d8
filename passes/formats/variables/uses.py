"""Whether a variable is only ever read."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from passes.ir import DType, Function, Model, Node, Tensor, Value
from passes.ir.calls import called_functions, first_argument, is_loop_body
from passes.ir.node import FED
from passes.ir.opdefs import find_op
from passes.ir.semantics import RETVAL, WHILE, is_protected

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
# Ops that forward their first input, each with its form for plain values.
FORWARDING = {
    **{op: op for op in ("Identity", "Switch", "Enter")},
    **{f"Ref{op}": op for op in ("Identity", "Switch", "Enter")},
}
ASSIGNING = ("Assign", "AssignVariableOp")
READING = frozenset(
    {
        "DisableCopyOnRead",
        "IsVariableInitialized",
        "ReadVariableOp",
        "ResourceGather",
        "ResourceGatherNd",
        "VarIsInitializedOp",
        "VariableShape",
    }
)


@dataclass
class Use:
    """How a handle or a reference is used in one graph and in its callees."""

    # Why it cannot become a constant; empty if it can.
    obstacle: str = ""
    read_as: set[DType] = field(default_factory=set)
    returned_at: set[int] = field(default_factory=set)

    def obstacle_for(self, dtype: DType) -> str:
        if self.returned_at:
            return "a function returns its handle"
        return self.obstacle or ("it is read as another type" if self.read_as - {dtype} else "")


class Uses:
    """The use of every resource argument of a model's functions."""

    def __init__(self, model: Model) -> None:
        self._arguments: dict[Node, Use] = {}
        self._called: dict[Node, list[Function]] = {}
        for name in model.reachable_functions(model.functions):
            for node in model.functions[name].argument_nodes if name in model.functions else ():
                if node.output.dtype is DType.RESOURCE:
                    self._arguments[node] = self._follow(node.output)
        self._names = Counter(_name(node) for graph in model.graphs for node in graph.find(*VARIABLE_OPS))

    def of_argument(self, node: Node) -> Use:
        return self._arguments.get(node) or Use("it is passed as something else than a resource")

    def of_variable(self, node: Node, stored: Tensor, live: Container[Node]) -> Use:
        if node.op == FED:
            return Use("it is fed")
        if self._names[_name(node)] > 1:
            return Use("several nodes share its name")
        if is_protected(node):
            return Use("it belongs to a TPU cluster")
        # Init ops often run the initializers again.
        idle = {user for user in node.output.users if user in live and _assigns(user, stored)}
        return self._follow(node.output, lambda user: user in live and user not in idle)

    def _follow(self, root: Value, matters: Callable[[Node], bool] = bool) -> Use:
        use, aliases = Use(), [root]
        for value in aliases:
            if value.is_output and value.dtype is DType.RESOURCE and value.name in value.node.graph.outputs:
                return Use("its handle is fetched")
            for user, position in value.uses:
                if matters(user) and not self._accept(user, position, use, aliases):
                    return Use(use.obstacle or f"{user.written_op} may change it")
        return use

    def _accept(self, user: Node, position: int, use: Use, aliases: list[Value]) -> bool:
        is_reference = user.inputs[position].is_ref
        if is_reference and _takes_value(user, position):
            return True
        if is_protected(user):
            use.obstacle = "a TPU cluster uses it"
            return False
        if user.op in FORWARDING and position == 0:
            aliases += user.outputs
        elif user.op in READING and position == 0:
            use.read_as.update([user.attrs["dtype"].base] if "dtype" in user.attrs else [])
            return bool(user.attrs.get("batch_dims", 0) >= 0)
        elif user.op == RETVAL and isinstance(user.graph, Function):
            use.returned_at.add(user.graph.result_nodes.index(user))
        else:
            return not is_reference and self._accept_call(user, position, use, aliases)
        return True

    def _accept_call(self, user: Node, position: int, use: Use, aliases: list[Value]) -> bool:
        if user not in self._called:
            self._called[user] = called_functions(user)
        functions, argument = self._called[user], position - first_argument(user)
        if not functions or argument < 0 or (user.op in WHILE and user.is_pinned):
            return False
        for function in functions:
            inner = self.of_argument(function.argument_nodes[argument])
            if inner.obstacle or inner.returned_at != ({argument} if is_loop_body(user, function) else set()):
                use.obstacle = inner.obstacle or "a function returns its handle"
                return False
            use.read_as |= inner.read_as
        if user.op in WHILE:
            aliases.append(user.outputs[position])
        return True


def _takes_value(node: Node, position: int) -> bool:
    """Whether the op is known to get the contents of a reference at that input, and not the reference."""
    if (definition := find_op(node.written_op)) is None or not definition.inputs:
        return False
    return not definition.inputs[min(position, len(definition.inputs) - 1)].is_ref


def _assigns(node: Node, tensor: Tensor) -> bool:
    """Whether all that the node does is to assign this very value."""
    if node.op not in ASSIGNING or is_protected(node) or any(value.uses for value in node.outputs):
        return False
    return not node.inputs[1].node.control_inputs and node.inputs[1].tensor == tensor


def _name(node: Node) -> tuple[str, str]:
    """Nodes of one container and shared name are one variable."""
    return node.attrs.get("container", ""), node.attrs.get("shared_name") or node.name
