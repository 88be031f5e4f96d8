"""The thin part of a network under construction: raw layers in, operands out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bindings import tensorrt
from passes.ir import Array
from passes.trt.network.operand import Layout, Operand, natural
from passes.trt.network.registry import Unsupported, require

if TYPE_CHECKING:
    from passes.trt.network.net import Net

MAX_RANK = 8
_POINTWISE = frozenset({"activation", "cast", "elementwise", "unary"})
_RESHAPING = frozenset({"gather", "gather_v2", "reduce", "shuffle"})


class Layers:
    """Adds TensorRT's own layers, and moves between its tensors and operands."""

    def __init__(self, is_trial: bool) -> None:
        self.trt = tensorrt.library()
        self.network = tensorrt.Network()
        # A trial network is never built, so its weights need no contents.
        self.is_trial = is_trial
        # The node being converted, after which layers are named.
        self.scope = ""
        # The functions being converted, outermost first.
        self.calls: list[str] = []
        # Whether layers are being added inside a conditional.
        self.is_in_branch = False
        # Boolean scalars that all hold whenever TensorFlow would run the node being converted.
        self.path_conditions: list[Operand] = []
        # The tensors that a convolution's kernel may write itself.
        self.convolved: set[Any] = set()
        # The tensors that TensorRT may hold as a view of one with another rank.
        self.reshaped: set[Any] = set()

    def add(self, kind: str, *arguments: Any, inputs: Any = None, **settings: Any) -> Any:
        """Call the network's `add_<kind>`, then give the layer `inputs` by index and set its attributes."""
        layer = self.named(getattr(self.network.definition, f"add_{kind}")(*arguments))
        for index, tensor in (inputs or {}).items():
            layer.set_input(index, tensor)
        for name, value in settings.items():
            setattr(layer, name, value)
        is_epilogue = kind in _POINTWISE and not self.convolved.isdisjoint(arguments[:2])
        if is_epilogue or kind in ("convolution_nd", "deconvolution_nd"):
            self.convolved.add(layer.get_output(0))
        if kind in _RESHAPING:
            self.reshaped.add(layer.get_output(0))
        return layer

    def named(self, layer: Any) -> Any:
        """Name a layer that TensorRT has just added; declines the node if it has added none."""
        if layer is None:
            raise self._refusal()
        layer.name = f"{self.scope}#{self.network.definition.num_layers}"
        return layer

    def result(self, layer: Any, layout: Layout | None = None, index: int = 0) -> Operand:
        """A layer's output, which is in the given layout."""
        return self.wrap(layer.get_output(index), layout)

    def wrap(self, tensor: Any, layout: Layout | None = None) -> Operand:
        held = tensorrt.shape_of(tensor)
        if held is None:
            raise self._refusal()
        layout = natural(len(held)) if layout is None else layout
        shape = tuple(None if (size := held[layout.index(axis)]) < 0 else size for axis in range(len(held)))
        return Operand(cast("Net", self), tensorrt.numpy_dtype(tensor.dtype), shape, layout, tensor)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> Operand:
        require(len(shape) <= MAX_RANK, f"a tensor has more than {MAX_RANK} dimensions")
        dims = tuple(-1 if size is None else size for size in shape)
        tensor = self.network.definition.add_input(name, tensorrt.dtype_of(dtype), dims)
        if tensor is None:
            raise self._refusal()
        return self.wrap(tensor)

    def stand_in(self, x: Operand) -> Operand:
        """In a trial, an int64 scalar for a float or a boolean that an engine would compute from integers.

        A trial gets `x` as an input, and TensorRT derives sizes only from inputs that are integers.
        """
        integer = self.input(f"size_{self.network.definition.num_inputs}", np.int64, [])
        integer.is_size = x.is_size
        return integer

    def output(self, name: str, x: Operand) -> None:
        # A fresh tensor, since an output can be neither an input nor another output.
        if x.dtype == np.uint8:
            wide = cast("Net", self).cast(x, np.float32)
            tensor = self.add("cast", self.tensor(wide), tensorrt.dtype_of(x.dtype)).get_output(0)
        else:
            tensor = self.add("identity", self.tensor(x)).get_output(0)
        tensor.name = name
        self.network.definition.mark_output(tensor)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Operand:
        array = np.asarray(values, dtype)
        return Operand(cast("Net", self), array.dtype, array.shape, natural(array.ndim), array)

    def weights(self, array: Array) -> Any:
        """TensorRT's `Weights` for an array."""
        return self.network.weights(
            np.empty(array.shape, array.dtype) if self.is_trial and array.size > 64 else array
        )

    def tensor(self, x: Operand, layout: Layout | None = None) -> Any:
        """TensorRT's tensor for an operand, in the given layout or else in TensorFlow's."""
        layout = natural(x.rank) if layout is None else layout
        if layout not in x.tensors:
            if x.array is not None:
                require(x.rank <= MAX_RANK, f"a tensor has more than {MAX_RANK} dimensions")
                require(tensorrt.has_dtype(x.dtype), f"TensorRT has no {x.dtype}")
                array = x.array.transpose(layout)
                layer = self.add("constant", array.shape, self.weights(array))
            else:
                order = [x.layout.index(axis) for axis in layout]
                layer = self.add("shuffle", x.tensors[x.layout], first_transpose=order)
            x.tensors[layout] = layer.get_output(0)
        return x.tensors[layout]

    def held(self, x: Operand) -> Any:
        """TensorRT's tensor for an operand, in the operand's own layout."""
        return self.tensor(x, x.layout)

    def raise_logged_errors(self) -> None:
        """TensorRT only logs that it has refused a setting."""
        if errors := self.network.take_errors():
            raise self._refusal(errors)

    def _refusal(self, errors: Sequence[str] = ()) -> Unsupported:
        said = [*errors, *self.network.take_errors(), "it gave no reason"]
        return Unsupported(f"TensorRT refuses it: {said[0]}")
