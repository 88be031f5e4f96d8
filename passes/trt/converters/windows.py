"""What convolution and pooling share: data formats, strides and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Layout, Operand, Size, channels_first, natural
from passes.trt.network.registry import require


@dataclass(frozen=True)
class Window:
    """A window sliding over the spatial axes of a tensor. Each tuple has an entry for each such axis."""

    # The order of axes that TensorRT wants: batch, channels, then the spatial ones.
    layout: Layout
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str
    explicit: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, node: Node, rank: int, kernel: Sequence[int] | None = None) -> "Window":
        """The kernel's size comes from the attribute `ksize` unless it is given."""
        layout = natural(rank) if node.attr("data_format", "NHWC").startswith("NC") else channels_first(rank)

        def spatial(name: str) -> tuple[int, ...]:
            entries = node.attr(name, (1,) * rank)
            require(len(entries) == rank, f"{name} does not suit the rank")
            require(entries[layout[0]] == entries[layout[1]] == 1, f"{name} spans the batch or the channels")
            return tuple(entries[axis] for axis in layout[2:])

        flat = node.attr("explicit_paddings", ()) or (0,) * 2 * rank
        explicit = tuple((flat[2 * axis], flat[2 * axis + 1]) for axis in layout[2:])
        kernel = spatial("ksize") if kernel is None else tuple(kernel)
        return cls(layout, kernel, spatial("strides"), spatial("dilations"), node.attr("padding"), explicit)

    @property
    def channel_axis(self) -> int:
        return self.layout[1]

    @property
    def spatial_axes(self) -> Layout:
        return self.layout[2:]

    @property
    def extents(self) -> list[int]:
        """The kernel's size with its dilation."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    def amounts(self, sizes: Sequence[int | None]) -> list[tuple[int, int]] | None:
        """The padding before and after each spatial axis; None if it depends on a size that is unknown."""
        if self.padding != "SAME":
            return list(self.explicit)
        amounts = []
        for size, extent, stride in zip(sizes, self.extents, self.strides):
            if size is None and stride > 1 and extent > 1:
                return None
            total = max(extent - ((size or 0) % stride or stride), 0)
            amounts.append((total // 2, total - total // 2))
        return amounts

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
