"""What the folding passes share: which nodes may become constants, and how large those may be."""

import functools
from collections.abc import Callable, Sequence

from passes.ir import Array, DType, Model, Node, Tensor, Value, is_pure
from passes.ir.buffers import updates_in_place
from passes.ir.shape import element_count
from passes.manager import Builder, Declined, Outcome
from passes.ops import CannotEvaluate, has_kernel
from passes.ops.numerics import compact

MAX_BYTES = 1 << 16
MAX_GROWTH = 1 << 17

# Whoever quantizes the model later reads its ranges from these.
_QUANTIZING = ("FakeQuant", "QuantizeAndDequantize")
# A node takes about this much room in a file, so a result that adds no more costs nothing.
_FREE_BYTES = 256
# One value repeated is written once, but TensorFlow holds it expanded: it may be this many times larger.
_SPLAT_FACTOR = 16
# A larger repeated value takes no room in the file, yet reading it could take any time and memory.
_MAX_SPLAT_INPUT = 1 << 24
# Small constants may also grow by this fraction of the large ones.
_WEIGHT_SHARE = 1 / 16
# A weight that is cut into more pieces than this is not looked into.
_MAX_PIECES = 64


def constant_inputs(node: Node) -> list[Tensor] | None:
    """The inputs of a node that computes the same from them at every run, if it may be folded."""
    tensors = []
    for value in node.inputs:
        if (tensor := value.tensor) is None:
            return None
        tensors.append(tensor)
    if not tensors or not node.outputs or node.op.startswith(_QUANTIZING) or not is_pure(node):
        return None
    return tensors if all(value.dtype.has_numpy for value in node.outputs) else None


def _wanted_outputs(node: Node) -> list[Value]:
    """The outputs that a replacement has to provide."""
    return [value for value in node.outputs if node.is_pinned or value.is_used] or [node.output]


def _stored_bytes(tensor: Tensor) -> int:
    """About how much room it takes in a file."""
    if tensor.dtype is DType.STRING:
        return sum(len(item) + 2 for item in tensor.array.flat[: 1 if tensor.is_splat else None])
    if tensor.nbytes > _FREE_BYTES and tensor.is_splat:
        return tensor.dtype.numpy.itemsize
    return tensor.nbytes


class Folder:
    """Replaces nodes by their results, within a budget.

    The budget depends only on the constants that the model holds now, so folding again adds nothing.
    """

    def __init__(self, model: Model, max_bytes: int, max_growth: int, widen: bool = False) -> None:
        self._widen = widen
        self._model = model
        self._max_bytes = max_bytes
        self._max_growth = max_growth
        self._room: int | None = None

    @functools.cached_property
    def _updates_in_place(self) -> bool:
        return updates_in_place(self._model)

    def fold(self, build: Builder, evaluate: Callable[[Node, list[Array]], Sequence[Array]]) -> Outcome:
        """`build.node` must have constant inputs."""
        node = build.node
        if self._updates_in_place:
            return Declined("an op could overwrite the constant")
        inputs = {value: tensor for value in node.inputs if (tensor := value.tensor) is not None}
        arrays = [array for value in node.inputs if (array := value.constant) is not None]
        if any(tensor.nbytes > _MAX_SPLAT_INPUT and tensor.is_splat for tensor in inputs.values()):
            return Declined("an input is too large")
        freed = [tensor for value, tensor in inputs.items() if _only_read_by(value, node)]
        used_up = [tensor for value, tensor in inputs.items() if _is_used_up(value, tensor, node)]
        weights = sum(tensor.size for tensor in used_up)
        if not self._widen and used_up and node.output.dtype is not DType.STRING:
            # Weights that are stored in 8 or 16 bits have no room for as many floats.
            weights = min(weights, sum(tensor.nbytes for tensor in used_up) // _item_bytes(node, arrays))
        largest = max(element_count(value.shape) or 0 for value in node.outputs)
        if largest > weights and largest * _item_bytes(node, arrays) > self._max_bytes * _SPLAT_FACTOR:
            return Declined("the result is too large")
        try:
            results = evaluate(node, arrays)
        except CannotEvaluate as error:
            return Declined(str(error))

        tensors = {value: Tensor.of(results[value.index], value.dtype) for value in _wanted_outputs(node)}
        only_changes_form = sum(tensor.size for tensor in tensors.values()) <= weights
        if not only_changes_form and (refusal := self._spend(list(tensors.values()), freed)):
            return refusal
        return [build.constant(tensors[value]) if value in tensors else None for value in node.outputs]

    def _spend(self, results: list[Tensor], freed: list[Tensor]) -> Declined | None:
        size = sum(map(_stored_bytes, results))
        growth = size - sum(map(_stored_bytes, freed))
        if any(tensor.nbytes > self._max_bytes * _SPLAT_FACTOR for tensor in results):
            return Declined("the result is too large")
        if growth <= _FREE_BYTES:
            return None
        if size > self._max_bytes:
            return Declined("the result is too large")
        if self._room is None:
            self._room = self._measure_room()
        if growth > self._room:
            return Declined("the model would grow too much")
        self._room -= growth
        return None

    def _measure_room(self) -> int:
        nodes = (node for graph in self._model.graphs for node in graph.find("Const"))
        sizes = [_stored_bytes(tensor) for node in nodes if (tensor := node.output.tensor) is not None]
        small = sum(size for size in sizes if size <= self._max_bytes)
        return self._max_growth + int((sum(sizes) - small) * _WEIGHT_SHARE) - small


def _only_read_by(value: Value, node: Node) -> bool:
    if value.node.is_pinned or value.node.control_users or len(value.uses) > len(node.inputs):
        return False
    return all(user is node for user, _ in value.uses)


def _is_used_up(value: Value, tensor: Tensor, node: Node) -> bool:
    """Whether it is a weight that folding its readers removes, without adding more elements than it has."""
    if tensor.dtype is DType.STRING or tensor.is_splat:
        return False
    if _only_read_by(value, node):
        return True
    if value.node.is_pinned or value.node.control_users or len(value.uses) > _MAX_PIECES:
        return False
    readers = value.users
    if not all(constant_inputs(reader) and has_kernel(reader.op) for reader in readers):
        return False
    counts = [element_count(piece.shape) for reader in readers for piece in _wanted_outputs(reader)]
    return sum(tensor.size if count is None else count for count in counts) <= tensor.size


def _item_bytes(node: Node, inputs: list[Array]) -> int:
    """The most that one element of the result can take."""
    if node.output.dtype is not DType.STRING:
        return node.output.dtype.numpy.itemsize
    return 8 + sum(max(map(len, compact(x).flat), default=0) for x in inputs if x.dtype == object)
