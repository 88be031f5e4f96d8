"""A portable StableHLO artifact, read by jaxlib and handed over as plain Python objects."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from bindings import numpy_types, require

_PURPOSE = "Reading a JAX export"
# Many times what a whole module takes.
_SECONDS, _SECONDS_PER_BYTE = 30, 1e-5
# Attributes of the dialect, each with the fields that become entries of `Operation.attrs`.
_RECORDS = {
    "DotDimensionNumbers": """lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions
        rhs_contracting_dimensions""",
    "ConvDimensionNumbers": """input_batch_dimension input_feature_dimension input_spatial_dimensions
        kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions
        output_batch_dimension output_feature_dimension output_spatial_dimensions""",
    "GatherDimensionNumbers": """offset_dims collapsed_slice_dims operand_batching_dims
        start_indices_batching_dims start_index_map index_vector_dim""",
    "ScatterDimensionNumbers": """update_window_dims inserted_window_dims input_batching_dims
        scatter_indices_batching_dims scattered_dims_to_operand_dims index_vector_dim""",
}
_ENUMS = ("ComparisonDirectionAttr", "ComparisonTypeAttr", "FftTypeAttr")


class UnreadableModuleError(Exception):
    """The message is jaxlib's reason."""


@dataclass(eq=False)
class Variable:
    """An SSA value. `dtype` is MLIR's name for its elements, or its whole type if it is no ranked tensor."""

    dtype: str
    shape: tuple[int | None, ...]
    # The name of the op that defines it; empty for an argument.
    defined_by: str = ""


@dataclass(eq=False)
class Operation:
    """Attributes are numbers, text, lists, dicts and arrays; None stands for any other kind."""

    name: str
    operands: list[Variable]
    results: list[Variable]
    attrs: dict[str, Any]
    regions: list[Block]


@dataclass(eq=False)
class Block:
    arguments: list[Variable]
    operations: list[Operation]
    results: list[Variable]


def read(artifact: bytes) -> dict[str, Block]:
    """The module's functions by name. A child process reads them, since damage can crash or hang MLIR."""
    require("jaxlib", _PURPOSE, "jax")
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", f"import {__name__}; {__name__}._read_standard_input()"],
            input=artifact,
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            check=False,
            timeout=_SECONDS + len(artifact) * _SECONDS_PER_BYTE,
        )
    except subprocess.TimeoutExpired:
        raise UnreadableModuleError("its reader did not finish") from None
    if child.returncode:
        lines = child.stderr.decode(errors="replace").strip().splitlines()
        raise UnreadableModuleError(lines[-1] if child.returncode > 0 and lines else "its reader crashed")
    functions: dict[str, Block] = pickle.loads(child.stdout)
    return functions


def _read_standard_input() -> None:
    try:
        # With PYTHONUNBUFFERED, sys.stdout may take only part of a write, which pickle ignores.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            pickle.dump(read_in_process(sys.stdin.buffer.read()), output, pickle.HIGHEST_PROTOCOL)
    except UnreadableModuleError as error:
        sys.exit(str(error))


def read_in_process(artifact: bytes) -> dict[str, Block]:
    """As `read`, for an artifact that is known to be whole."""
    ir, dialect, shardy = (
        require(f"jaxlib.mlir.{name}", _PURPOSE, "jax")
        for name in ("ir", "dialects.stablehlo", "dialects.sdy")
    )
    reasons: list[str] = []

    def collect(diagnostic: Any) -> bool:
        reasons.append(" ".join(diagnostic.message.split()))
        return True

    with ir.Context() as context:
        context.enable_multithreading(False)
        dialect.register_dialect(context)
        shardy.register_dialect(context)
        with context.attach_diagnostic_handler(collect):
            try:
                module = dialect.deserialize_portable_artifact(context, artifact)
            except ValueError as error:
                raise UnreadableModuleError("; ".join(reasons) or str(error)) from None
        reader = _Reader(ir, dialect)
        return {
            op.attributes["sym_name"].value: reader.block(op.regions[0].blocks[0])
            for op in module.body.operations
            if op.operation.name == "func.func"
        }


class _Reader:
    def __init__(self, ir: Any, dialect: Any) -> None:
        self._ir, self._dialect = ir, dialect
        self._variables: dict[Any, Variable] = {}

    def block(self, block: Any) -> Block:
        arguments = [self._define(value, "") for value in block.arguments]
        *operations, terminator = [self._operation(op.operation) for op in block.operations]
        return Block(arguments, operations, terminator.operands)

    def _define(self, value: Any, defined_by: str) -> Variable:
        kind = value.type
        if isinstance(kind, self._ir.RankedTensorType):
            shape = tuple(None if size < 0 else size for size in kind.shape)
            self._variables[value] = Variable(str(kind.element_type), shape, defined_by)
        else:
            self._variables[value] = Variable(str(kind), (), defined_by)
        return self._variables[value]

    def _operation(self, op: Any) -> Operation:
        name = op.name.removeprefix("stablehlo.")
        attrs: dict[str, Any] = {}
        for key in op.attributes:
            try:
                attribute = op.attributes[key]
            except TypeError:
                # jaxlib has no class for a complex constant.
                attrs[key] = None
            else:
                attrs.update(self._fields(attribute) or {key: self._plain(attribute)})
        operands = [self._variables[value] for value in op.operands]
        regions = [self.block(region.blocks[0]) for region in op.regions]
        return Operation(name, operands, [self._define(value, name) for value in op.results], attrs, regions)

    def _fields(self, attribute: Any) -> dict[str, Any]:
        for name, fields in _RECORDS.items():
            if (kind := getattr(self._dialect, name)).isinstance(attribute):
                return {field: getattr(kind(attribute), field) for field in fields.split()}
        return {}

    def _plain(self, attribute: Any) -> Any:
        ir = self._ir
        if isinstance(attribute, ir.DenseElementsAttr):
            return self._array(attribute)
        if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return list(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return [self._plain(item) for item in attribute]
        if isinstance(attribute, ir.DictAttr):
            return {item.name: self._plain(item.attr) for item in attribute}
        if isinstance(attribute, ir.StringAttr):
            # That of a custom call can be binary.
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
            return attribute.value
        kinds = [getattr(self._dialect, name) for name in _ENUMS]
        return next((kind(attribute).value for kind in kinds if kind.isinstance(attribute)), None)

    def _array(self, attribute: Any) -> Any:
        """One value repeated comes as a scalar."""
        if str(attribute.type.element_type) == "bf16":
            return self._bfloat16(attribute)
        try:
            array = np.asarray(memoryview(attribute))
        except (BufferError, TypeError, ValueError):
            return None
        return np.array(array.flat[0] if attribute.is_splat and array.size else array)

    def _bfloat16(self, attribute: Any) -> Any:
        """jaxlib gives no buffer of this type. It prints a long one as hexadecimal bytes."""
        dtype, shape = numpy_types.named("bfloat16"), attribute.type.shape
        if attribute.is_splat:
            return np.array(attribute.get_splat_value().value, dtype)
        if digits := str(attribute).partition('"0x')[2].partition('"')[0]:
            return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape)
        given, wide = (
            attribute.type,
            self._ir.RankedTensorType.get(shape, self._ir.F32Type.get(), loc=self._ir.Location.unknown()),
        )
        widen = self._ir.Module.parse(
            f"func.func @main(%x: {given}) -> {wide} "
            f"{{ %y = stablehlo.convert %x : ({given}) -> {wide} return %y : {wide} }}"
        )
        return np.array(self._dialect.eval_module(widen, [attribute])[0]).astype(dtype)
