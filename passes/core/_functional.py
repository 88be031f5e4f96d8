"""Adding While and If nodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from passes.ir import Array, Dim, Function, FunctionRef, ShapeAttr, Value
from passes.ir.semantics import function_has_effects
from passes.manager import Builder


def takes(function: Function, values: Iterable[Value]) -> list[Value]:
    """Give the function an argument with the type and the known sizes of each value."""
    return [function.add_argument(value.dtype, ShapeAttr.of(value.shape)) for value in values]


def element_shape(shape: Iterable[Dim | None] | None) -> Array:
    """A shape as the TensorList ops take it, with -1 for an unknown size or rank."""
    sizes = -1 if shape is None else [size if isinstance(size, int) else -1 for size in shape]
    return np.array(sizes, np.int32)


def add_while(
    build: Builder, condition: Function, body: Function, initial: Sequence[Value], **attrs: Any
) -> Sequence[Value]:
    shapes = [node.attrs["_output_shapes"][0] for node in body.argument_nodes]
    return _add(build, "While", initial, {"cond": condition, "body": body}, output_shapes=shapes, **attrs)


def add_if(
    build: Builder, predicate: Value, then: Function, otherwise: Function, operands: Sequence[Value]
) -> Sequence[Value]:
    functions = {"then_branch": then, "else_branch": otherwise}
    return _add(build, "If", [predicate, *operands], functions, Tout=[each.dtype for each in then.results])


def _add(
    build: Builder, op: str, inputs: Sequence[Value], functions: dict[str, Function], **attrs: Any
) -> Sequence[Value]:
    is_stateful = any(function_has_effects(each.model, each.name) for each in functions.values())
    attrs |= {key: FunctionRef(function.name) for key, function in functions.items()}
    # As tf.while_loop and tf.cond ask, so that TensorFlow overlaps iterations and spreads them over devices.
    attrs["_lower_using_switch_merge"] = True
    return build.multi_op(op if is_stateful else f"Stateless{op}", *inputs, **attrs)
