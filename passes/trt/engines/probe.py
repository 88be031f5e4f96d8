"""A probe: small inputs for an engine, and some of the values that it must give for them.

It is an .npz attachment of the engine's node, which readers that know nothing of probes pass over.
`input_I` holds a corner of each input, which is repeated to fill any shape. For each case C, `C/shape_I`
is an input's shape, and `C/output_O/...` holds the fields of an `OutputSample`.
"""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from passes.formats.files.arrays import npz_bytes
from passes.formats.graphdef import attachments
from passes.ir import Array, Function, GraphpassError
from passes.ir.errors import check_version
from passes.ir.shape import format_shape
from passes.trt.engines.expected import Expected, expected_outputs
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import Dims, Profile
from passes.verify.tolerance import Tolerance, difference

FORMAT_VERSION = 1
_SUFFIX = ".probe.npz"
_MAX_INPUT_BYTES = 2**18
_MAX_SAMPLED = 4096


class OutputSample(NamedTuple):
    """Some elements of an output, by their positions once it is flattened."""

    shape: Array
    positions: Array
    values: Array
    slack: Array

    @classmethod
    def of(cls, expected: Expected) -> Self:
        flat = expected.array.reshape(-1)
        positions = np.arange(flat.size)
        if flat.size > _MAX_SAMPLED:
            # The largest element sets the tolerance, so it must be among them.
            largest = np.nan_to_num(np.abs(flat.astype(np.float32)), posinf=0).argmax()
            positions = np.union1d(np.random.default_rng(0).choice(flat.size, _MAX_SAMPLED), [largest])
        # GPU kernels need not pass a NaN on.
        positions = positions[flat[positions] == flat[positions]]
        return cls(
            np.array(expected.array.shape, np.int64), positions, flat[positions], np.array(expected.slack)
        )

    def difference(self, got: Array, tolerance: Tolerance) -> str | None:
        if got.shape != tuple(self.shape):
            return f"has the shape {format_shape(got.shape)}, not {format_shape(self.shape.tolist())}"
        want = self.values.astype(got.dtype)
        return difference(want, got.reshape(-1)[self.positions], tolerance, float(self.slack))


@dataclass(frozen=True)
class Case:
    """What the engine gives at one set of input shapes."""

    shapes: tuple[Dims, ...]
    outputs: list[OutputSample]


@dataclass(frozen=True)
class Probe:
    corners: list[Array]
    cases: list[Case]

    @classmethod
    def of(
        cls, function: Function, inputs: Sequence[Array], profiles: Sequence[Profile], tolerance: Tolerance
    ) -> Self:
        """With a case for each profile, or else at the inputs' own shapes."""
        probe, own = cls([_corner(array) for array in inputs], []), tuple(array.shape for array in inputs)
        for shapes in dict.fromkeys([nearest_shapes(own, each) for each in profiles] or [own]):
            probe.cases.append(probe.compute_case(function, shapes, tolerance))
        return probe

    def inputs(self, shapes: Sequence[Dims]) -> list[Array]:
        return [_repeated(corner, shape) for corner, shape in zip(self.corners, shapes)]

    def compute_case(self, function: Function, shapes: tuple[Dims, ...], tolerance: Tolerance) -> Case:
        expected = expected_outputs(function, self.inputs(shapes), tolerance)
        return Case(shapes, [OutputSample.of(each) for each in expected])


def nearest_shapes(shapes: Sequence[Dims], profile: Profile) -> tuple[Dims, ...]:
    return tuple(
        tuple(min(max(size, a), b) for size, a, b in zip(shape, low, high))
        for shape, (low, _, high) in zip(shapes, profile)
    )


def _corner(array: Array) -> Array:
    """Halved along its leading axes until it is small."""
    if not array.size:
        raise GraphpassError("one of its inputs is empty")
    while array.nbytes > _MAX_INPUT_BYTES:
        axis = 0 if len(array) > 1 else int(np.argmax(array.shape))
        array = array.take(range((array.shape[axis] + 1) // 2), axis)
    return array


def _repeated(corner: Array, shape: Dims) -> Array:
    for axis, size in enumerate(shape):
        corner = corner.take(range(size), axis, mode="wrap")
    return corner


def probe_name(engine: EngineNode) -> str | None:
    """The attachment that holds the engine's probe, if it has one."""
    names = (name.decode() for name in engine.node.attrs.get(attachments.NAMES_ATTR, ()))
    return next((name for name in names if name.endswith(_SUFFIX)), None)


def remove_probe(engine: EngineNode) -> None:
    names = engine.node.attrs.get(attachments.NAMES_ATTR, ())
    engine.node.set_attr(
        attachments.NAMES_ATTR, [each for each in names if not each.endswith(_SUFFIX.encode())]
    )


def write_probe(engine: EngineNode, probe: Probe) -> None:
    arrays = {"version": np.array(FORMAT_VERSION), "cases": np.array(len(probe.cases))}
    arrays |= {f"input_{index}": corner for index, corner in enumerate(probe.corners)}
    for number, case in enumerate(probe.cases):
        arrays |= {
            f"{number}/shape_{index}": np.array(each, np.int64) for index, each in enumerate(case.shapes)
        }
        for index, output in enumerate(case.outputs):
            arrays |= {f"{number}/output_{index}/{key}": array for key, array in output._asdict().items()}
    name, content, node = engine.function.name + _SUFFIX, npz_bytes(arrays), engine.node
    remove_probe(engine)
    engine.function.model.attachments[name] = lambda: content
    node.set_attr(attachments.NAMES_ATTR, [*node.attrs[attachments.NAMES_ATTR], name.encode()])


def read_probe(function: Function, name: str) -> Probe:
    """Raises GraphpassError if it is missing, damaged or too new."""
    try:
        arrays = dict(np.load(io.BytesIO(function.model.attachments[name]()), allow_pickle=False))
        check_version(f"the probe {name!r}", int(arrays["version"]), FORMAT_VERSION)
        corners = [
            arrays[f"input_{i}"].astype(value.dtype.numpy) for i, value in enumerate(function.arguments)
        ]
        cases = [
            Case(
                tuple(tuple(arrays[f"{number}/shape_{index}"].tolist()) for index in range(len(corners))),
                [
                    OutputSample(*(arrays[f"{number}/output_{index}/{key}"] for key in OutputSample._fields))
                    for index in range(len(function.results))
                ],
            )
            for number in range(arrays["cases"])
        ]
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise GraphpassError(f"the probe {name!r} is missing or damaged ({error!r})") from None
    return Probe(corners, cases)
