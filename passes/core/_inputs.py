"""Following a model's inputs into the functions that receive them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from passes.core._call_sites import arguments_of, functions_run_by
from passes.ir import Function, GraphpassError, Model, Node, Value
from passes.ir.semantics import WHILE

_T = TypeVar("_T")


def paired(inputs: Sequence[str], items: Sequence[_T], option: str) -> dict[str, _T]:
    if len(inputs) != len(items):
        raise GraphpassError(f"'inputs' lists {len(inputs)} names, but {option!r} lists {len(items)}")
    return dict(zip(inputs, items))


def arguments_with_operands(model: Model) -> Iterator[tuple[Node, list[Value]]]:
    """Each argument with what its callers pass, callers first. Loop variables that change are left out."""
    callers = model.callers()
    for name in reversed(model.reachable_functions(model.functions)):
        nodes = callers.get(name, [])
        runs = [functions_run_by(node) for node in nodes]
        if not nodes or not all(runs):
            continue
        bodies = [each[0] for node, each in zip(nodes, runs) if each and node.op in WHILE]
        operands = zip(*map(arguments_of, nodes))
        for position, (argument, values) in enumerate(zip(model.functions[name].argument_nodes, operands)):
            if all(_keeps(body, position) for body in bodies):
                yield argument, list(values)


def origin_in(known: Mapping[Value, _T], value: Value) -> _T | None:
    """What is known of a value, or of the one that Identity nodes pass on as it."""
    while value not in known and value.node.op == "Identity":
        value = value.node.inputs[0]
    return known.get(value)


def _keeps(body: Function, position: int) -> bool:
    return bool(
        origin_in({body.argument_nodes[position].output: True}, body.result_nodes[position].inputs[0])
    )
