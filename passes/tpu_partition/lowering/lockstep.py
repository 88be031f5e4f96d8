"""Copying code for each replica, and making the copies advance together where they exchange values.

A function that holds a collective cannot be called once for each replica. It gets a wide twin, which
holds a copy of the body for every replica and takes and returns the values of all of them. The
copies of a TensorFlow 1 loop that holds one share their frame and their condition.
"""

import functools
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

from passes.ir import Function, FunctionRef, GraphpassError, Model, Node, Tensor, Value
from passes.ir.guards import guard_of
from passes.ir.semantics import CALL, CASE, ENTER, IF, WHILE
from passes.manager import Builder
from passes.ops import infer_shapes
from passes.tpu_partition.clusters import origin_of
from passes.tpu_partition.edits import hand_on, refusal
from passes.tpu_partition.lowering.collectives import EXCHANGES, REPLICA_ID, lower_collective
from passes.tpu_partition.lowering.constants import shared_constant
from passes.tpu_partition.variables import wait_for

_ACROSS_REPLICAS = EXCHANGES | {REPLICA_ID}

# The same node in each replica.
Copies = dict[Node, list[Node]]
# For each argument of a function, the integers that it always holds, if it does.
_Constants = tuple[Tensor | None, ...]


def copy_for_replicas(
    nodes: Collection[Node],
    entering: Mapping[Value, Sequence[Value]],
    count: int,
    shared_frames: Container[str],
) -> Copies:
    """The nodes themselves become replica 0. `entering` has each replica's value for those from outside."""
    copies = {node: [node] for node in nodes}
    for replica in range(1, count) if nodes else ():
        known = {value: value for node in nodes for value in node.inputs}
        known |= {value: each[replica] for value, each in entering.items()}
        for node, copy in next(iter(nodes)).graph.copy_nodes(nodes, known, f"replica_{replica}/").items():
            wait_for(copy, (source for source in node.control_inputs if source not in copies))
            if node.op in ENTER and node.attr("frame_name") not in shared_frames:
                copy.set_attr("frame_name", f"replica_{replica}/{node.attr('frame_name')}")
            copies[node].append(copy)
    for value, each in entering.items():
        for user, position in [use for use in value.uses if use[0] in copies]:
            user.set_input(position, each[0])
    return copies


class Lockstep:
    """Lowers the collectives of copied code, at any depth of functions."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._twins: dict[tuple[str, int, _Constants, bool], FunctionRef] = {}
        self._unfinished: list[Copies] = []
        self._dependent = self._functions_holding(_ACROSS_REPLICAS)
        self._exchanging = self._functions_holding(EXCHANGES)

    def spans_replicas(self, node: Node) -> bool:
        return node.op in _ACROSS_REPLICAS or not self._dependent.isdisjoint(node.callees)

    def shared_frames(self, nodes: Collection[Node]) -> set[str]:
        """The TensorFlow 1 loops in which the replicas meet."""
        meeting = [node for node in nodes if self.spans_replicas(node) and node.op != REPLICA_ID]
        return {frame for node in meeting for frame in guard_of(node).frames}

    def connect(self, copies: Copies) -> None:
        self._unfinished.append(copies)
        while self._unfinished:
            for node, each in self._unfinished.pop().items():
                if node.is_removed:
                    continue
                if node.op == "LoopCond" and len({guard_of(copy).frames for copy in each}) < len(each):
                    _merge_conditions(each)
                elif node.op in _ACROSS_REPLICAS:
                    lower_collective(each)
                elif self.spans_replicas(node):
                    self._merge_calls(each)

    def superseded(self) -> list[str]:
        """The functions that depend on the replica and that nothing calls any more."""
        model = self._model
        plain = [name for name in model.functions if name not in self._dependent]
        roots = [*plain, *model.endpoints, *(name for node in model.graph for name in node.callees)]
        return sorted(self._dependent.difference(model.reachable_functions(roots)))

    def _functions_holding(self, ops: Container[str]) -> set[str]:
        holding: set[str] = set()
        for name in self._model.reachable_functions(self._model.functions):
            body = self._model.functions.get(name, ())
            if any(node.op in ops or not holding.isdisjoint(node.callees) for node in body):
                holding.add(name)
        return holding

    def _merge_calls(self, copies: list[Node]) -> None:
        """One node calls the wide twins, and each copy hands on its share of the results."""
        first = copies[0]
        op, attrs, selector = self._wide_op(copies)
        inputs = [value for node in copies for value in node.inputs[selector:]]
        if selector:
            inputs.insert(0, _agreed(Builder(first), [node.inputs[0] for node in copies]))
        controls = [source for node in copies for source in node.control_inputs]
        wide = first.graph.add(op, inputs, attrs, name=f"{first.name}/replicas", control_inputs=controls)
        width = len(first.outputs)
        for replica, node in enumerate(copies):
            if width:
                hand_on(node, wide.outputs[replica * width : (replica + 1) * width])
            else:
                node.graph.rewrite(node, "NoOp", ())
                node.add_control_input(wide)

    def _wide_op(self, copies: list[Node]) -> tuple[str, dict[str, Any], int]:
        """The op and attributes for all replicas, and how many leading inputs are no arguments."""
        node, count = copies[0], len(copies)
        twin = functools.partial(self._twin, count=count, constants=self._constant_arguments(copies))
        attrs: dict[str, Any] = {"Tout": [value.dtype for value in node.outputs] * count}
        if node.op in CALL or node.op in self._model.functions:
            callee = node.attr("f") if node.op in CALL else FunctionRef(node.op)
            return "StatefulPartitionedCall", attrs | {"f": twin(callee)}, 0
        if node.op not in WHILE | IF | CASE:
            raise refusal(
                node, "its function acts across replicas, and only calls, loops and conditionals can"
            )
        if count > 1 and self._exchanging.isdisjoint(node.callees):
            raise refusal(node, f"its function holds {REPLICA_ID}, and the replicas may take different paths")
        attrs["output_shapes"] = node.attr("output_shapes") * count
        if node.op in WHILE:
            del attrs["Tout"]
            cond, body = twin(node.attr("cond"), is_condition=True), twin(node.attr("body"))
            iterations = node.attr("parallel_iterations")
            return "While", attrs | {"cond": cond, "body": body, "parallel_iterations": iterations}, 0
        if node.op in IF:
            return "If", attrs | {key: twin(node.attr(key)) for key in ("then_branch", "else_branch")}, 1
        return "Case", attrs | {"branches": [twin(each) for each in node.attr("branches")]}, 1

    def _constant_arguments(self, copies: list[Node]) -> _Constants:
        """A collective may get its groups from a caller."""
        node = copies[0]
        sides = list(zip(*(each.inputs for each in copies)))[node.op in IF | CASE :]
        found = list(map(shared_constant, sides))
        if node.op in WHILE:
            body = self._function(node.attr("body"))
            found = [
                constant if origin_of(result) is argument else None
                for constant, argument, result in zip(found, body.arguments, body.results)
            ]
        return tuple(None if constant is None else Tensor.of(constant) for constant in found)

    def _function(self, reference: FunctionRef) -> Function:
        if reference.name not in self._model.functions:
            raise GraphpassError(f"function {reference.name!r} is missing or has type parameters")
        return self._model.functions[reference.name]

    def _twin(
        self, reference: FunctionRef, count: int, constants: _Constants, is_condition: bool = False
    ) -> FunctionRef:
        key = reference.name, count, constants, is_condition
        if key in self._twins:
            return self._twins[key]
        original = self._function(reference)
        twin = self._model.add_function(f"{original.name}_replicas")
        self._twins[key] = FunctionRef(twin.name)
        replicas = [_copy_body(original, twin, constants, f"replica_{replica}/") for replica in range(count)]
        infer_shapes(twin)
        results = [value for _, values in replicas for value in values]
        for value in [_agreed(Builder(results[0].node), results)] if is_condition else results:
            twin.add_result(value)
        self._unfinished.append({each[0]: list(each) for each in zip(*(nodes for nodes, _ in replicas))})
        return self._twins[key]


def _copy_body(
    original: Function, twin: Function, constants: _Constants, prefix: str
) -> tuple[list[Node], list[Value]]:
    """Add arguments and a body for one more replica; returns its nodes and its results."""
    infer_shapes(original)
    known = {}
    for value, tensor in zip(original.arguments, constants, strict=True):
        declared = value.node.attrs.get("_output_shapes") if value.shape is not None else None
        known[value] = twin.add_argument(value.dtype, declared[0] if declared else None)
        if tensor is not None:
            known[value] = Builder(known[value].node).constant(tensor)
    copies = twin.copy_nodes(original.body, known, prefix)
    wait_for(
        twin.control_ret, (copies[node] for node in original.control_ret.control_inputs if node in copies)
    )
    return list(copies.values()), [known[value] for value in original.results]


def _merge_conditions(copies: list[Node]) -> None:
    """A frame has one LoopCond."""
    first, *others = copies
    first.set_input(0, _agreed(Builder(first), [node.inputs[0] for node in copies]))
    for node in others:
        for user, position in list(node.output.uses):
            user.set_input(position, first.output)
        hand_on(node, first.outputs)
        node.graph.remove_if_unused([node])


def _agreed(build: Builder, choices: Sequence[Value]) -> Value:
    """The first replica's choice of path, after a check that all agree. A TPU would hang otherwise."""
    if len(choices) == 1:
        return choices[0]
    equal = build.op("Equal", build.op("Pack", *choices), choices[0])
    agree = build.op("All", build.op("Reshape", equal, build.constant([-1])), build.constant(0))
    message = build.constant(b"the replicas take different paths around a collective")
    build.multi_op("Assert", agree, message)
    check = build.created[-1]
    result = build.op("Identity", choices[0])
    result.node.add_control_input(check)
    return result
