"""Chains of ops that scale and shift each channel by constants."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from passes.core._algebra.facts import is_private
from passes.core._algebra.linear import Channels, Linear
from passes.ir import Array, Node, Value, is_pure
from passes.ir.shape import static
from passes.ops import traits

BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
# What TensorFlow 0.x wrote. It has no training mode, and its channels come last.
_OLD_BATCH_NORM = "BatchNormWithGlobalNormalization"
_PER_FEATURE = BATCH_NORMS | {_OLD_BATCH_NORM, "BiasAdd", "BiasAddV1"}
_ARITHMETIC = frozenset({*traits.ADD, "Sub", "Mul", "RealDiv", "Div"})
_RESHAPES = frozenset({"Reshape", "Squeeze", "ExpandDims"})
# W(x + t) as Wx + Wt cancels badly when x lies near a large -t, as a year or a timestamp does.
_LARGEST_INPUT_SHIFT = 16.0
# An input that is scaled down further may be huge, and weights that underflow would lose it.
_SMALLEST_INPUT_SCALE = 2.0**-40


class Affine(NamedTuple):
    """`x * scale + shift`, with a float64 for each channel."""

    scale: Array
    shift: Array

    @classmethod
    def identity(cls, count: int) -> Affine:
        return cls(np.ones(count), np.zeros(count))

    def then(self, other: Affine) -> Affine:
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())


@dataclass
class Chain:
    """Nodes beside a linear op that amount to `affine` and the rearrangements `moves`, nearest first."""

    # The value at the end that is furthest from the linear op.
    end: Value
    affine: Affine
    steps: list[Node] = field(default_factory=list)
    moves: list[Node] = field(default_factory=list)

    def extend(self, step: Node, end: Value, affine: Affine, passed: list[Node]) -> None:
        """Take in one more step, and empty `passed`, the moves on the way to it."""
        self.end, self.affine = end, affine
        self.steps.append(step)
        self.moves += passed
        passed.clear()


def chain_after(linear: Linear, may_scale: bool) -> Chain:
    """The longest chain that alone reads the op's result."""
    channels, value = linear.outputs, linear.node.output
    chain, moves = Chain(value, Affine.identity(channels.count)), list[Node]()
    while is_private(value):
        [(node, position)] = value.uses
        if position == 0 and _keeps_channels(node, channels, "BatchToSpaceND"):
            moves.append(node)
        else:
            step = _affine_step(node, position, channels)
            if step is None or (step.scales and not may_scale):
                break
            chain.extend(node, node.output, chain.affine.then(step), moves)
        value = node.output
    return chain


def chain_before(linear: Linear, may_scale: bool) -> Chain:
    """The longest chain that only the op reads, and that its weights and bias can absorb."""
    channels, value = linear.inputs, linear.data
    chain, moves = Chain(value, Affine.identity(channels.count if channels else 0)), list[Node]()
    may_shift = linear.takes_shift
    while channels is not None and channels.count and value.index == 0 and is_private(value):
        node = value.node
        if _keeps_channels(node, channels, "Pad"):
            moves.append(node)
            may_shift, value = may_shift and node.op != "Pad", node.inputs[0]
            continue
        position = int(node.op in _ARITHMETIC and node.inputs[0].tensor is not None)
        step = _affine_step(node, position, channels)
        if step is None or (step.scales and not may_scale) or (step.shifts and not may_shift):
            break
        affine, value = step.then(chain.affine), node.inputs[position]
        least = np.abs(affine.scale).min(where=affine.scale != 0, initial=1)
        if np.abs(affine.shift).max() > _LARGEST_INPUT_SHIFT or least < _SMALLEST_INPUT_SCALE:
            break
        chain.extend(node, value, affine, moves)
    return chain


def _affine_step(node: Node, position: int, channels: Channels) -> Affine | None:
    """What the node does to its input at `position`, if that is to scale and shift each channel."""
    if node.op in _ARITHMETIC:
        terms = _arithmetic(node, position)
    elif position == 0 and (node.op == "Neg" or node.op in _PER_FEATURE):
        terms = (np.array(-1.0), np.array(0.0)) if node.op == "Neg" else _per_feature(node)
    else:
        return None
    if terms is None or not is_pure(node) or any(other.is_used for other in node.outputs[1:]):
        return None
    scale, shift = (_per_channel(term, node.inputs[position], channels) for term in terms)
    return None if scale is None or shift is None else Affine(scale, shift)


def _batch_norm_terms(node: Node) -> tuple[Array, Array] | None:
    """The scale and shift of a batch normalization that uses constant statistics."""
    arrays = [array.astype(np.float64) for value in node.inputs[1:] if (array := value.constant) is not None]
    if len(arrays) != 4 or {each.shape for each in arrays} != {(arrays[0].size,)}:
        return None
    if node.op == _OLD_BATCH_NORM:
        mean, variance, beta, gamma = arrays
        spread = np.sqrt(variance + node.attr("variance_epsilon"))
        scale = (gamma if node.attr("scale_after_normalization") else 1) / spread
    elif node.attr("is_training"):
        return None
    else:
        gamma, beta, mean, variance = arrays
        scale = gamma / np.sqrt(variance + node.attr("epsilon"))
    return scale, beta - mean * scale


def _arithmetic(node: Node, position: int) -> tuple[Array, Array] | None:
    constant = node.inputs[1 - position].constant
    if constant is None:
        return None
    if node.op in traits.ADD:
        return np.array(1.0), constant
    if node.op == "Mul":
        return constant, np.array(0.0)
    if node.op == "Sub":
        return (np.array(-1.0), constant) if position else (np.array(1.0), -constant)
    return None if position else (1 / constant.astype(np.float64), np.array(0.0))


def _per_feature(node: Node) -> tuple[Array, Array] | None:
    """The terms of a BiasAdd or a batch normalization, shaped to broadcast as the op does."""
    if not node.op.startswith("BiasAdd"):
        terms = _batch_norm_terms(node)
    else:
        bias = node.inputs[1].constant
        terms = None if bias is None or bias.ndim != 1 else (np.ones(bias.size), bias)
    shape = node.inputs[0].shape
    if terms is None or shape is None or len(shape) < 2:
        return None
    axis = 1 if node.attr("data_format", "NHWC").startswith("NC") else len(shape) - 1
    if shape[axis] != terms[0].size:
        return None
    aligned = (terms[0].size,) + (1,) * (len(shape) - 1 - axis)
    return terms[0].reshape(aligned), terms[1].reshape(aligned)


def _per_channel(constant: Array, operand: Value, channels: Channels) -> Array | None:
    """A constant as one number for each channel; None if it varies otherwise or would enlarge the operand."""
    shape = operand.shape or ()
    if constant.ndim > len(shape):
        return None
    if constant.size == 1:
        return np.full(channels.count, constant.item(), np.float64)
    varying = [axis for axis in range(-constant.ndim, 0) if constant.shape[axis] != 1]
    if any(shape[axis] != constant.shape[axis] for axis in varying):
        return None
    if channels.axis != -1:
        fits = varying == [channels.axis] and constant.size == channels.count
        return constant.reshape(-1).astype(np.float64) if fits else None
    # Channels that come last repeat along the flattened tensor, however it has been reshaped.
    block = static(shape[varying[0] :])
    if block is None or 0 in block or channels.count % math.prod(block):
        return None
    period = np.broadcast_to(constant.reshape(constant.shape[varying[0] :]), block).reshape(-1)
    return np.tile(period.astype(np.float64), channels.count // period.size)


def _keeps_channels(node: Node, channels: Channels, spatial_op: str) -> bool:
    """Whether it is a reshape, or the given op on other axes, that leaves each element in its channel."""
    if node.op in _RESHAPES:
        return channels.axis == -1 and is_pure(node)
    if node.op != spatial_op or not is_pure(node):
        return False
    shape, margins = node.inputs[0].shape, node.inputs[-1].constant
    if (
        shape is None
        or margins is None
        or len(shape) < -channels.axis
        or shape[channels.axis] != channels.count
    ):
        return False
    if node.op == "Pad":
        return margins.shape == (len(shape), 2) and not margins[channels.axis].any()
    return channels.axis == -1 and margins.ndim == 2 and len(margins) < len(shape) - 1
