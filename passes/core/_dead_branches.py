"""Deleting the side of a Switch that a constant predicate never takes."""

from collections import defaultdict

from passes.ir import DType, Function, Node, Tensor, Value, has_effects
from passes.ir.guards import guard_of
from passes.ir.node import FED
from passes.ir.replace import hand_over
from passes.ir.semantics import (
    CONTROL_RET,
    EXIT,
    MERGE,
    NEXT_ITERATION,
    PLACEHOLDER,
    RETVAL,
    is_protected,
)
from passes.manager import Context

# These do not die with their inputs, or somebody outside would see that they did.
_OUTLIVES_ITS_INPUTS = PLACEHOLDER | {FED, RETVAL, CONTROL_RET, "ControlTrigger", "_Send", "Send"}
# Stateful, yet no other op can tell whether they ran.
_LEAVES_NO_TRACE = frozenset(
    {"Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "Identity", "Switch", "RefSwitch"}
    | {"RandomUniform", "RandomStandardNormal", "TruncatedNormal"}
)


def remove_dead_branches(switches: list[Node], context: Context) -> None:
    """The Switches of one predicate go together, since one branch reads many of them."""
    by_predicate: dict[Value, list[Node]] = defaultdict(list)
    for node in switches:
        tensor = node.inputs[1].tensor if len(node.inputs) == 2 else None
        if tensor is not None and tensor.dtype is DType.BOOL and tensor.shape == ():
            by_predicate[node.inputs[1]].append(node)
    for predicate, group in by_predicate.items():
        if not (group := [node for node in group if not node.is_removed]):
            continue
        region, name = _DeadRegion(group, taken=int(bool(predicate.constant))), group[0].name
        if reason := region.obstacle():
            context.declined("dead_branch", reason)
        else:
            region.remove()
            context.fired("dead_branch", name)


class _DeadRegion:
    def __init__(self, switches: list[Node], taken: int) -> None:
        self._graph, self._taken = switches[0].graph, taken
        self._dead: dict[Node, None] = {}
        self._dead_values: set[Value] = set()
        # For each Merge that a dead value reaches, how many inputs could still start it.
        self._chances: dict[Node, int] = {}
        self._spread([node.outputs[1 - taken] for node in switches])
        self._switches = [node for node in switches if node not in self._dead]
        self._merges = [node for node in self._chances if node not in self._dead]

    def _spread(self, pending: list[Value | Node]) -> None:
        for each in pending:
            if isinstance(each, Node):
                users = [user for user in each.control_users if user.op not in MERGE]
            elif each in self._dead_values:
                continue
            else:
                self._dead_values.add(each)
                users = [
                    user for user, _ in each.uses if user.op not in MERGE or self._is_last_chance(user, each)
                ]
            for user in users:
                if user not in self._dead:
                    self._dead[user] = None
                    pending += [user, *user.outputs]

    def _is_last_chance(self, merge: Node, value: Value) -> bool:
        if merge not in self._chances:
            self._chances[merge] = sum(each.node.op not in NEXT_ITERATION for each in merge.inputs)
        self._chances[merge] -= value.node.op not in NEXT_ITERATION
        return self._chances[merge] == 0

    def obstacle(self) -> str | None:
        if any(is_protected(node) for node in (*self._dead, *self._switches, *self._merges)):
            return "the branch touches a TPU cluster"
        if any(node.is_pinned or node.op in _OUTLIVES_ITS_INPUTS for node in (*self._dead, *self._switches)):
            return "the dead side is fed or fetched"
        if any(user not in self._dead for node in self._dead for user in node.control_users):
            return "a Merge waits for the dead side"
        for merge in self._merges:
            if any(value.node.op in NEXT_ITERATION for value in merge.inputs):
                return "a loop is partly dead"
            if merge.outputs[1].is_used and (self._chances[merge] > 1 or merge.outputs[1].is_output):
                return "the index that a Merge gives is needed"
        return "an op with effects runs only for the dead side" if self._strands_an_effect() else None

    def _strands_an_effect(self) -> bool:
        """A session runs what a fetch depends on, also through dead nodes; a function runs every effect."""
        if isinstance(self._graph, Function):
            return False
        # Each entry is the source of an edge that goes.
        sources = [
            value.node for merge in self._merges for value in merge.inputs if value in self._dead_values
        ]
        sources += [source for node in self._dead for source in node.predecessors]
        edges_left: dict[Node, int] = {}
        for source in sources:
            if source in self._dead or source.is_pinned:
                continue
            edges_left[source] = (edges_left.get(source) or len(source.successors)) - 1
            if edges_left[source] == 0:
                if source.op in EXIT or (has_effects(source) and source.op not in _LEAVES_NO_TRACE):
                    return True
                sources += source.predecessors
        return False

    def remove(self) -> None:
        for merge in self._merges:
            self._shrink(merge)
        self._graph.remove(*self._dead)
        for switch in self._switches:
            data, predicate = switch.inputs
            passed = self._graph.add(
                "RefIdentity" if switch.op == "RefSwitch" else "Identity",
                [data],
                {"T": switch.attr("T")},
                name=f"{switch.name}/taken",
                control_inputs=[*switch.control_inputs, predicate.node],
                device=switch.device,
            )
            hand_over(switch, passed, [(switch.outputs[self._taken], passed.output)])

    def _shrink(self, merge: Node) -> None:
        graph = merge.graph
        live = {index: value for index, value in enumerate(merge.inputs) if value not in self._dead_values}
        if merge.outputs[1].is_used:
            attrs = {"value": Tensor.of(next(iter(live))), "dtype": DType.INT32}
            index = graph.add("Const", (), attrs, name=f"{merge.name}/index", control_inputs=[merge])
            for user, position in list(merge.outputs[1].uses):
                user.set_input(position, index.output)
        # Unlike any other op, a Merge stays live when a control input is dead.
        is_plain = len(live) == 1 and not any(guard_of(node).conditional for node in merge.control_inputs)
        op = {"Merge": "Identity", "RefMerge": "RefIdentity"}[merge.op] if is_plain else merge.op
        graph.rewrite(merge, op, list(live.values()), {"T": merge.attr("T")})
