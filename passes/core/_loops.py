"""What can be told about a While before it runs."""

from passes.core._call_sites import functions_run_by
from passes.ir import Array, DType, Node, Value, is_pure
from passes.ops import CannotEvaluate, evaluate, traits

# A condition is a few comparisons of counters; anything else is not worth computing.
_LARGEST_CONDITION = 64
_SCALAR_OPS = frozenset(
    {"Identity", "Cast", "Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"}
    | {"LogicalAnd", "LogicalOr", "LogicalNot", *traits.ADD, "Sub", "Mul", "Maximum", "Minimum"}
)


def enters_body(loop: Node) -> bool | None:
    """Whether the condition holds for the loop's inputs, or None if that depends on the run."""
    functions = functions_run_by(loop)
    if functions is None or len(condition := functions[1]) > _LARGEST_CONDITION:
        return None
    known = {argument: _scalar(value) for argument, value in zip(condition.arguments, loop.inputs)}
    for node in condition.sorted_nodes():
        inputs = [array for value in node.inputs if (array := known.get(value)) is not None]
        if node.op == "Const":
            known[node.output] = _scalar(node.output)
        elif node.op in _SCALAR_OPS and len(inputs) == len(node.inputs) and is_pure(node):
            try:
                known.update(zip(node.outputs, evaluate(node, inputs)))
            except CannotEvaluate:
                return None
    (result,) = condition.results
    verdict = known.get(result)
    return None if verdict is None or result.dtype is not DType.BOOL else bool(verdict)


def _scalar(value: Value) -> Array | None:
    return value.constant if value.tensor is not None and value.tensor.shape == () else None
