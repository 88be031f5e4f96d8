"""What convolution and pooling share: a window's geometry, in the form that TensorRT's layers take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passes.ir import Node
from passes.ops import CannotEvaluate, windows
from passes.trt.network.net import Net
from passes.trt.network.operand import Layout, Operand, Size
from passes.trt.network.registry import Unsupported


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

    def spread(self, entries: Sequence[Size], others: Sequence[Size]) -> list[Size]:
        """`others`, a list over all axes, with its spatial entries replaced."""
        result = list(others)
        for axis, entry in zip(self.spatial_axes, entries):
            result[axis] = entry
        return result
