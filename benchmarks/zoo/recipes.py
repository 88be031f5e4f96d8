"""Random arrays with the same bits under every NumPy.

NumPy keeps the raw stream of a bit generator stable but not its distributions, so these use
only the raw stream and correctly rounded arithmetic.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_INT16_DEVIATION = 2**15 / math.sqrt(3)


def random_int16(seed: int, shape: tuple[int, ...]) -> NDArray[np.int16]:
    count = math.prod(shape)
    words = np.random.PCG64(seed).random_raw(-(-count // 4))
    return words.astype("<u8", copy=False).view("<i2")[:count].reshape(shape)


@dataclass(frozen=True)
class Recipe:
    """Uniformly distributed float32 values. A smaller shape gives a prefix of the same values."""

    seed: int
    shape: tuple[int, ...]
    deviation: float = 1.0
    mean: float = 0.0

    def make(self) -> Floats:
        values = random_int16(self.seed, tuple(self.shape)).astype(np.float32)
        values *= np.float32(self.deviation / _INT16_DEVIATION)
        values += np.float32(self.mean)
        return values


def images(seed: int, shape: tuple[int, ...]) -> Floats:
    """NHWC pictures within [-1, 1], each with a colour and a mix of coarse and fine detail of its own.

    White noise would not do: after global pooling, all such pictures look alike.
    """
    batch, height, width, channels = shape
    picture = np.zeros(shape, np.float32)
    for octave, block in enumerate((1, 4, 16, 64, max(height, width))):
        grid = (batch, -(-height // block), -(-width // block), channels)
        strength = Recipe(seed * 16 + 2 * octave, (batch, 1, 1, channels), 0.1, 0.2).make()
        detail = Recipe(seed * 16 + 2 * octave + 1, grid).make() * strength
        picture += detail.repeat(block, 1).repeat(block, 2)[:, :height, :width]
    return np.clip(picture, -1, 1)


def tokens(seed: int, shape: tuple[int, ...], vocabulary: int, padded: bool) -> NDArray[np.int32]:
    """Rows of ids from 1 up, each row drawn from a few words of its own; `padded` ends rows with zeros."""
    batch, length = shape
    words = random_int16(seed * 16, (batch, 24)).astype(np.int32) % (vocabulary - 1) + 1
    ids = np.take_along_axis(words, random_int16(seed * 16 + 1, shape) % 24, axis=1)
    if padded:
        kept = length // 2 + random_int16(seed * 16 + 2, (batch, 1)) % (length // 2)
        ids[np.arange(length) >= kept] = 0
    return ids
