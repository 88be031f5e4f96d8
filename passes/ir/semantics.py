"""What may be done to a node: which ops have effects, steer execution or belong to a TPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from passes.ir.opdefs import find_op

if TYPE_CHECKING:
    from passes.ir.model import Model
    from passes.ir.node import Node

SWITCH = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGE = frozenset({"Merge", "RefMerge"})
ENTER = frozenset({"Enter", "RefEnter"})
EXIT = frozenset({"Exit", "RefExit"})
NEXT_ITERATION = frozenset({"NextIteration", "RefNextIteration"})
CONTROL_FLOW = SWITCH | MERGE | ENTER | EXIT | NEXT_ITERATION | {"LoopCond", "ControlTrigger"}

CALL = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IF = frozenset({"If", "StatelessIf"})
CASE = frozenset({"Case", "StatelessCase"})
WHILE = frozenset({"While", "StatelessWhile"})
# These do nothing but run their functions.
FUNCTIONAL = CALL | IF | CASE | WHILE

PLACEHOLDER = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
# The boundary of a function body. The one _ControlRet has a control edge from each node that must run.
ARG, RETVAL, CONTROL_RET = "_Arg", "_Retval", "_ControlRet"
_BOUNDARY = PLACEHOLDER | {ARG, RETVAL, CONTROL_RET}
_NEVER_PURE = _BOUNDARY | CONTROL_FLOW
# These cannot fail, so a control edge from one means nothing unless it is guarded.
INERT = PLACEHOLDER | {"Const", "NoOp", ARG}
# These overwrite the buffer of their first input, which therefore must not gain other readers.
IN_PLACE = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate", "_ParallelConcatUpdate"})
# Marks a Snapshot or Reshape that only hides a pattern from Grappler, which would remove an Identity.
BARRIER = "_fusion_barrier"
# With this shared name, TensorFlow makes a new resource each time the node runs, and frees it after use.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

# Not marked stateful by TensorFlow, yet they read files, call Python, draw numbers or write to an input.
_UNMARKED_EFFECTS = IN_PLACE | {
    "FractionalAvgPool",
    "FractionalMaxPool",
    "ImmutableConst",
    "MatchingFiles",
    "PyFuncStateless",
    "ReadFile",
}
_TPU_PREFIXES = ("TPU", "Xla", "_TPU", "_Xla")
# Keras and transformers use these for key-value caches, on any device.
_PLAIN_XLA_OPS = frozenset({"XlaDynamicSlice", "XlaDynamicUpdateSlice"})
_TPU_OPS = frozenset({"AllToAll", "CollectivePermute", "CrossReplicaSum"})
_TPU_ATTRS = frozenset(
    {"_tpu_replicate", "_replication_info", "_pivot_for_cluster", "_XlaSharding", "_XlaShardingV2"}
)


@functools.cache
def _op_has_effects(op: str) -> bool:
    definition = find_op(op)
    if definition is None:
        return True
    return definition.is_stateful or definition.has_refs or op in _UNMARKED_EFFECTS or _is_tpu_op(op)


@functools.cache
def _is_tpu_op(op: str) -> bool:
    return (op.startswith(_TPU_PREFIXES) and op not in _PLAIN_XLA_OPS) or op in _TPU_OPS


def is_protected(node: Node) -> bool:
    """Whether it is part of a TPU cluster or its boundary, which only the TPU passes may change."""
    return _is_tpu_op(node.op) or not _TPU_ATTRS.isdisjoint(node._attrs)


def is_lowered(node: Node) -> bool:
    """Whether TensorFlow turns this branch or loop into Switch and Merge before it runs."""
    return bool(node.attrs.get("_lower_using_switch_merge"))


def ends_with_all_results(node: Node) -> bool:
    """Whether a control edge from it waits even for the results that TensorFlow would otherwise prune."""
    return (node.op in WHILE or node.op in CASE) and is_lowered(node)


def has_effects(node: Node) -> bool:
    """Whether it matters when, or how often, the node runs. Unknown ops are assumed to have effects."""
    if _has_own_effects(node):
        return True
    model = node.graph.model
    return _takes_functions(node.op) and any(function_has_effects(model, name) for name in node.callees)


def is_pure(node: Node) -> bool:
    """Whether its outputs depend on its inputs alone, so that it may be folded, merged, moved or dropped."""
    return not (node.op in _NEVER_PURE or node._fed_op or has_effects(node) or is_protected(node))


def has_effects_behind_results(node: Node) -> bool:
    """Whether it runs a function with an effect that is sure to have happened only once a result is there.

    TensorFlow inlines functions before it runs them. A control edge from the node then waits for their
    control outputs alone; from a Case, it waits for their results alone.
    """
    if not _takes_functions(node.op) or not (callees := node.callees) or not has_effects(node):
        return False
    model = node.graph.model
    functions = [
        model.functions[name] for name in model.reachable_functions(callees) if name in model.functions
    ]
    return node.op in CASE or any(
        each not in function.control_ret.control_inputs and _can_be_noticed(each)
        for function in functions
        for each in function
    )


def edge_may_keep_an_effect(node: Node) -> bool:
    """Whether an effect may run for a control edge from this loop or Case, but not for one of its results."""
    if not ends_with_all_results(node):
        return False
    return node.graph.model._has_exposed_effects or has_effects_behind_results(node)


def _can_be_noticed(node: Node) -> bool:
    """Nothing can tell when a variable was named or a random number drawn."""
    is_random = node.definition is not None and "seed2" in node.definition.attr_types
    return node.op != "VarHandleOp" and not is_random and has_effects(node)


def is_known_by_name(node: Node) -> bool:
    """Whether it may find its state, such as a variable or a table, under the name of the node."""
    definition = find_op(node.written_op)
    if definition is None:
        return node.written_op not in node.graph.model.functions
    return "shared_name" in definition.attr_types and not node._attrs.get("shared_name")


@functools.cache
def _takes_functions(op: str) -> bool:
    definition = find_op(op)
    return definition is None or any("func" in kind for kind in definition.attr_types.values())


def _has_own_effects(node: Node) -> bool:
    op = node._fed_op or node.op
    if op in _BOUNDARY:
        return False
    if _op_has_effects(op) and op not in FUNCTIONAL and op not in node.graph.model.functions:
        return True
    # Reading a reference variable is an effect of the reader.
    for value in node._inputs:  # noqa: SIM110 - a generator would double the time of is_pure
        if _op_has_effects(value.node.op) and value.is_ref:
            return True
    return False


def function_has_effects(model: Model, name: str) -> bool:
    """Whether any node of the function, or of one that it calls, has effects."""
    seen, pending = {name}, [name]
    for current in pending:
        function = model.functions.get(current)
        if function is None:
            return True
        if function.effects_summary is None or function.effects_summary[0] != function.version:
            own = any(_has_own_effects(node) or is_protected(node) for node in function)
            callees = [callee for node in function if _takes_functions(node.op) for callee in node.callees]
            function.effects_summary = (function.version, own, callees)
        _, own, callees = function.effects_summary
        if own:
            return True
        fresh = [callee for callee in dict.fromkeys(callees) if callee not in seen]
        seen.update(fresh)
        pending += fresh
    return False
