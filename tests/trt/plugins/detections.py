"""Inputs for the built-in kernels, full of ties. They need no TensorFlow, so tests/gpu shares them."""

from dataclasses import dataclass, field

import numpy as np

from passes.ir import DType, Model, ShapeAttr
from passes.ops.families.suppression import COMBINED, SINGLE_CLASS, WITH_OVERLAPS
from passes.trt.plugins import plugin, tiled_suppression
from passes.trt.plugins.launch import PluginNode


@dataclass
class Call:
    op: str
    inputs: list
    attrs: dict = field(default_factory=dict)
    output_types: list | None = None

    def node(self):
        graph = Model().graph
        forms = [{"dtype": DType.of(x.dtype), "shape": ShapeAttr(x.shape)} for x in self.inputs]
        inputs = [graph.add("Placeholder", attrs=form).output for form in forms]
        return graph.add(self.op, inputs, self.attrs, output_types=self.output_types)

    def served(self):
        node = self.node()
        return PluginNode(plugin.find(node), node)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def boxes(rng, *shape, flipped=0.1):
    """On a coarse grid half of the time, where overlaps equal thresholds and some boxes are empty."""
    low = rng.uniform(-0.2, pick(rng, 0.2, 1, 4), (*shape, 2))
    corners = np.concatenate([low, low + rng.uniform(0, 0.6, low.shape)], -1)
    corners = np.where(rng.random((*shape, 1)) < flipped, corners[..., ::-1], corners)
    return pick(rng, corners, np.round(corners * 8) / 8).astype(np.float32)


def scores(rng, *shape):
    values = rng.uniform(pick(rng, 0, -2), 1, shape)
    return pick(rng, values, np.round(values * 4) / 4, 0.5 + values * 1e-5).astype(np.float32)


def spoiled(rng, x):
    """Now and then, with some values that are not finite."""
    is_spoiled = rng.random(x.shape) < pick(rng, 0, 0, 0, 0.05)
    return np.where(is_spoiled, rng.choice([np.nan, np.inf, -np.inf], x.shape), x).astype(x.dtype)


def single_class(rng, op, count):
    version = SINGLE_CLASS.index(op) + 1
    dtype = (
        np.float32 if version == 1 or op == WITH_OVERLAPS else pick(rng, np.float32, np.float32, np.float16)
    )
    first = scores(rng, count, count) ** 9 if op == WITH_OVERLAPS else boxes(rng, count)
    inputs = [spoiled(rng, each).astype(dtype) for each in (first, scores(rng, count))]
    inputs.append(np.array(pick(rng, 0, 3, 40, 40, min(count + 5, 300)), np.int32))
    thresholds = [pick(rng, 0, 0.25, 0.5, 0.5, 1), pick(rng, -np.inf, -0.5, 0, 0.25), pick(rng, 0, 0.1, 0.5)]
    inputs += [np.array(each, dtype) for each in thresholds[: (0, 1, 2, 2, 3, 2)[version - 1]]]
    padding = {"pad_to_max_output_size": pick(rng, False, True)}
    return Call(op, inputs, {1: {"iou_threshold": 0.25}, 4: padding, 5: padding}.get(version, {}))


def combined(rng, count, has_ties=True):
    batch, classes = pick(rng, 1, 2), pick(rng, 1, 3, 35)
    shape = batch, count, classes
    distinct = rng.permutation(np.linspace(pick(rng, 0, -2.1), 0.9, np.prod(shape), dtype=np.float32))
    inputs = [
        spoiled(rng, boxes(rng, batch, count, pick(rng, 1, classes))),
        scores(rng, *shape) if has_ties else distinct.reshape(shape),
        np.array(pick(rng, 1, 5, 60), np.int32),
        np.array(pick(rng, 1, 20, 1500), np.int32),
        np.array(pick(rng, 0, 0.25, 0.5, 1), np.float32),
        np.array(pick(rng, -np.inf, 0, 0.75), np.float32),
    ]
    return Call(COMBINED, inputs, {key: pick(rng, False, True) for key in ("pad_per_class", "clip_boxes")})


def top_k(rng, length):
    x = (scores(rng, *pick(rng, (), (2,), (2, 1)), length) * 1000).astype(pick(rng, "f4", "f4", "f2", "i4"))
    k = np.array(pick(rng, length, length, length // 3, 0), np.int32)
    return Call("TopKV2", [x, k], {"index_type": pick(rng, DType.INT32, DType.INT64)})


def tiled(rng, tile, tiles):
    count = tile * tiles
    corners = boxes(rng, pick(rng, 1, 3), count, flipped=0.02)
    corners[:, rng.integers(count) :][:, : rng.integers(count)] = 0
    scalars = np.array(pick(rng, 0.25, 0.5, 0.7), np.float32), np.array(pick(rng, 1, tile, count), np.int32)
    attrs = {plugin.KERNEL_ATTR: tiled_suppression.NAME.encode(), tiled_suppression.TILE_ATTR: tile}
    return Call("Outlined", [corners, *scalars], attrs, [DType.INT32] * 2)
