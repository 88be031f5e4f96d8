"""The geometry of convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passes.ir import Node
from passes.ir.shape import quotient
from passes.ops.registry import require
from passes.ops.sizes import Size


@dataclass(frozen=True, slots=True)
class Window:
    """How a window moves along one spatial axis."""

    axis: int
    size: Size
    stride: int
    dilation: int
    # The padding before and after; None for SAME, where it depends on the input.
    explicit: tuple[int, int] | None

    @property
    def extent(self) -> int | None:
        """Its size with the holes of dilation."""
        return (self.size - 1) * self.dilation + 1 if isinstance(self.size, int) else None

    def padding(self, length: Size) -> tuple[int, int] | None:
        """The padding before and after an input of that length; None if that takes an unknown size."""
        if self.explicit is not None:
            return self.explicit
        if self.extent is None:
            return None
        if self.stride == 1 or self.extent == 1:
            total = self.extent - 1
        elif isinstance(length, int):
            total = max(self.extent - (length % self.stride or self.stride), 0)
        else:
            return None
        return total // 2, total - total // 2

    def output_length(self, length: Size) -> Size:
        if self.explicit is None:
            shortfall = 0
        elif self.extent is None:
            return None
        else:
            shortfall = self.extent - 1 - sum(self.explicit)
        if isinstance(length, int):
            # Kernels disagree about an input that is smaller than the window.
            return -((shortfall - length) // self.stride) if length >= shortfall else None
        return quotient(length, self.stride) if length is not None and 0 <= shortfall < self.stride else None


def channel_axis(node: Node, rank: int) -> int:
    return 1 if node.attr("data_format", "NHWC").startswith("NC") else rank - 1


def windows_of(node: Node, sizes: Sequence[Size]) -> list[Window]:
    """A Window for each spatial axis of a convolution or pool, given the window's spatial sizes."""
    rank = len(sizes) + 2
    channels = channel_axis(node, rank)
    strides, padding = node.attr("strides"), node.attr("padding")
    dilations = node.attr("dilations", None) or node.attr("rates", (1,) * rank)
    require(len(strides) == len(dilations) == rank and min(*strides, *dilations) > 0, "invalid strides")
    require(strides[0] == strides[channels] == 1, "the window moves across the batch or the channels")
    require(padding in ("SAME", "VALID", "EXPLICIT"), "invalid padding")
    pads: Any = node.attr("explicit_paddings") if padding == "EXPLICIT" else (0,) * (2 * rank)
    axes = [axis for axis in range(1, rank) if axis != channels]
    return [
        Window(
            axis, size, strides[axis], dilations[axis], None if padding == "SAME" else pads[2 * axis :][:2]
        )
        for axis, size in zip(axes, sizes)
    ]


def pool_windows(node: Node) -> list[Window]:
    """The windows of a pool whose sizes are its `ksize` attribute."""
    sizes = list(node.attr("ksize"))
    across = [sizes.pop(channel_axis(node, len(sizes))), sizes.pop(0)]
    require(across == [1, 1], "the window spans the batch or the channels")
    return windows_of(node, sizes)
