"""The registry of lowerings, and running the ops of a block through it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bindings.stablehlo import Block, Operation, Variable
from passes.ir import DType, Function, FunctionRef, ShapeAttr, Value
from passes.stablehlo.emitter import Emitter, Unsupported, require
from passes.stablehlo.views import Held, View, dense

# Takes a Scope, the operation and a view of each operand.
Lowering = Callable[..., View | Sequence[View]]
_L = TypeVar("_L", bound=Lowering)

# By the op's name. Custom calls and composites are `custom_call @target` and `composite @name`.
LOWERINGS: dict[str, Lowering] = {}

_DTYPES = {
    "i1": DType.BOOL,
    "bf16": DType.BFLOAT16,
    "complex<f32>": DType.COMPLEX64,
    "complex<f64>": DType.COMPLEX128,
    **{f"f{bits}": DType[f"FLOAT{bits}"] for bits in (16, 32, 64)},
    **{f"i{bits}": DType[f"INT{bits}"] for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": DType[f"UINT{bits}"] for bits in (8, 16, 32, 64)},
}


class CannotLower(Exception):
    """Names the op, and the reason."""


def lowers(*names: str) -> Callable[[_L], _L]:
    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def dtype_of(variable: Variable) -> DType:
    require(variable.dtype in _DTYPES, f"TensorFlow has no ops for the type {variable.dtype}")
    return _DTYPES[variable.dtype]


def name_of(op: Operation) -> str:
    if op.name == "custom_call":
        return f"custom_call @{op.attrs['call_target_name']}"
    special = f"composite @{op.attrs['name']}" if op.name == "composite" else ""
    return special if special in LOWERINGS else op.name


@dataclass
class Program:
    """What the functions that come of one module share."""

    functions: Mapping[str, Block]
    tensorflow_functions: Sequence[FunctionRef]
    checks_shapes: bool
    views: dict[Variable, View] = field(default_factory=dict)


class Scope(Emitter):
    def __init__(self, function: Function, program: Program, parent: Scope | None = None) -> None:
        super().__init__(function, parent)
        self.program = program

    def nested(self, name: str) -> Scope:
        """For a new function, such as the body of a loop."""
        return Scope(self.function.model.add_function(f"stablehlo_{name}"), self.program, self)

    def run(self, block: Block, arguments: Sequence[View] = ()) -> list[View]:
        views = self.program.views
        views.update(zip(block.arguments, arguments, strict=True))
        for op in block.operations:
            name = name_of(op)
            try:
                require(name in LOWERINGS, "no TensorFlow ops stand for it")
                results = LOWERINGS[name](self, op, *(views[operand] for operand in op.operands))
                results = [results] if isinstance(results, View) else results
                views.update((v, self.typed(x, v)) for v, x in zip(op.results, results, strict=True))
            except Unsupported as error:
                raise CannotLower(f"{name}: {error}") from None
        return [views[result] for result in block.results]

    def typed(self, x: View, variable: Variable) -> View:
        """The view, with the sizes that the module declares where shape inference cannot find them."""
        dtype, shape = dtype_of(variable), list(x.value.shape or ())
        require((x.dtype, x.rank) == (dtype, len(variable.shape)), "its result has an unusual type")
        declared = {each.position: n for each, n in zip(x.axes, variable.shape) if isinstance(each, Held)}
        sizes = [declared.get(position, 1) for position in range(len(shape))]
        axes = tuple(
            each if isinstance(each, Held) or n is None else n for each, n in zip(x.axes, variable.shape)
        )
        return View(self.shaped(x.value, sizes), axes)

    def shaped(self, value: Value, sizes: Sequence[int | None]) -> Value:
        shape = value.shape
        if shape is not None and all(n is None or isinstance(dim, int) for dim, n in zip(shape, sizes)):
            return value
        return self.op("EnsureShape", value, shape=ShapeAttr(tuple(sizes)))

    def written_out(self, views: Sequence[View]) -> list[Value]:
        return [self.local(dense(self, x)) for x in views]
