"""What convolution and pooling share: a window's geometry, in the form that TensorRT's layers take."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passes.ir import Node
from passes.ops import CannotEvaluate, windows
from passes.trt.network.net import Net
from passes.trt.network.operand import Layout, Operand, Size
from passes.trt.network.registry import Unsupported, require

# Each tap is a layer.
_MAX_TAPS = 256


@dataclass(frozen=True)
class Window:
    """A window of known size over all the spatial axes of a tensor. Each tuple has an entry for each."""

    channel_axis: int
    axes: tuple[windows.Window, ...]

    @classmethod
    def of(cls, node: Node, rank: int, kernel: Sequence[int] | None = None) -> "Window":
        """The kernel's size comes from the attribute `ksize` unless it is given."""
        try:
            axes = windows.pool_windows(node) if kernel is None else windows.windows_of(node, kernel)
        except CannotEvaluate as error:
            raise Unsupported(str(error)) from error
        return cls(windows.channel_axis(node, rank), tuple(axes))

    @property
    def spatial_axes(self) -> Layout:
        return tuple(each.axis for each in self.axes)

    @property
    def layout(self) -> Layout:
        """The order of axes that TensorRT wants."""
        return 0, self.channel_axis, *self.spatial_axes

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(each.size for each in self.axes if isinstance(each.size, int))

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(each.stride for each in self.axes)

    @property
    def dilations(self) -> tuple[int, ...]:
        return tuple(each.dilation for each in self.axes)

    def amounts(self, sizes: Sequence[int | None]) -> list[tuple[int, int]] | None:
        """The padding before and after each spatial axis; None if it depends on a size that is unknown."""
        known = [pair for each, size in zip(self.axes, sizes) if (pair := each.padding(size)) is not None]
        return known if len(known) == len(self.axes) else None

    def padding_settings(self, net: Net, x: Operand) -> dict[str, Any]:
        """The attributes that give a convolution or pooling layer this padding."""
        amounts = self.amounts([x.shape[axis] for axis in self.spatial_axes])
        if amounts is None:
            return {"padding_mode": net.trt.PaddingMode.SAME_UPPER}
        before, after = zip(*amounts)
        return {"pre_padding": before, "post_padding": after}

    def spans(self, net: Net, x: Operand) -> list[tuple[Size, Size]]:
        """For each spatial axis, the padding before it and the number of positions of the window."""
        spans: list[tuple[Size, Size]] = []
        for each in self.axes:
            length, extent = net.size(x, each.axis), each.extent or 0
            if each.explicit is None:
                count = (length + (each.stride - 1)) // each.stride
                spans.append((net.maximum((count - 1) * each.stride + extent - length, 0) // 2, count))
            else:
                spans.append((each.explicit[0], (length + (sum(each.explicit) - extent)) // each.stride + 1))
        require(all(isinstance(n, Operand) or n > 0 for _, n in spans), "the window is larger than the input")
        return spans

    def padded(self, net: Net, x: Operand, fill: float) -> Operand:
        """The input from the start of the first window to the end of the last."""
        if all(each.explicit == (0, 0) for each in self.axes):
            return x
        spans = self.spans(net, x)
        starts = self.spread([-before for before, _ in spans], [0] * x.rank)
        sizes = [(count - 1) * each.stride + (each.extent or 0) for each, (_, count) in zip(self.axes, spans)]
        return net.slice(x, starts, self.spread(sizes, net.sizes(x)), mode="FILL", fill=fill)

    def taps(self, net: Net, x: Operand, fill: float) -> list[Operand]:
        """For each place in the window, in row-major order, what it covers at every position."""
        require(math.prod(self.kernel) <= _MAX_TAPS, f"the window has over {_MAX_TAPS} elements")
        sizes = self.spread([count for _, count in self.spans(net, x)], net.sizes(x))
        x, strides = self.padded(net, x, fill), self.spread(self.strides, [1] * x.rank)
        places = itertools.product(*(range(0, each.extent or 0, each.dilation) for each in self.axes))
        return [net.slice(x, self.spread(place, [0] * x.rank), sizes, strides) for place in places]

    def spread(self, entries: Sequence[Size], others: Sequence[Size]) -> list[Size]:
        """`others`, a list over all axes, with its spatial entries replaced."""
        result = list(others)
        for axis, entry in zip(self.spatial_axes, entries):
            result[axis] = entry
        return result
