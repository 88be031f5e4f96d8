"""Which models there are, and what they are fed."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.zoo import recipes

Shape = tuple[int, ...]

BERT_VOCABULARY = 30522
SMALL_VOCABULARY = 2000


@dataclass(frozen=True)
class Spec:
    """A model with one input and one output."""

    name: str
    shapes: tuple[Shape, Shape]
    """The input's shape in each sample, the smaller first. Dimensions that differ are dynamic."""
    draw: Callable[[int, Shape], NDArray[Any]] = recipes.images
    branch_ends: str | None = None
    """Matches the weights that end a residual branch; training leaves those small."""

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode())

    def sample_input(self, index: int) -> NDArray[Any]:
        return self.draw(self.seed + index, self.shapes[index])


def _pixels(seed: int, shape: Shape) -> recipes.Floats:
    """For the models that rescale their own input."""
    return (recipes.images(seed, shape) + np.float32(1)) * np.float32(127.5)


def _pictures(size: int) -> tuple[Shape, Shape]:
    return (1, size, size, 3), (4, size, size, 3)


def _words(vocabulary: int, padded: bool = False) -> Callable[[int, Shape], NDArray[Any]]:
    return partial(recipes.tokens, vocabulary=vocabulary, padded=padded)


_ENCODER_BRANCHES = r"(attention_output|contract_\d+)/kernel"
_ZOO = (
    Spec("resnet50", _pictures(224), branch_ends=r"_3_bn/"),
    Spec("encoder", ((1, 128), (4, 128)), _words(BERT_VOCABULARY), _ENCODER_BRANCHES),
    Spec("mobilenet_v2", _pictures(224), branch_ends=r"block_(2|4|5|7|8|9|11|12|14|15)_project_BN/"),
    Spec("efficientnet_b0", _pictures(224), _pixels, r"block\d[b-z]_project_bn/"),
)
_EXTRA = (
    Spec("unet", ((1, 64, 96, 3), (4, 128, 112, 3))),
    Spec("bilstm", ((1, 40), (4, 40)), _words(SMALL_VOCABULARY)),
    Spec("masked_encoder", ((1, 24), (4, 57)), _words(SMALL_VOCABULARY, padded=True), _ENCODER_BRANCHES),
    Spec("mobilenet_v3_small", _pictures(224), _pixels, r"expanded_conv_(2|4|5|7|9|10)_project_bn/"),
    Spec("convnext_tiny", _pictures(224), _pixels, r"layer_scale/"),
    Spec("inception_v3", _pictures(299)),
    Spec("densenet121", _pictures(224)),
)

SPECS = {spec.name: spec for spec in _ZOO + _EXTRA}
ZOO = tuple(spec.name for spec in _ZOO)
"""The models on which speed is measured."""


def select(names: Sequence[str], default: Sequence[str] = tuple(SPECS)) -> list[str]:
    """The models named on a command line."""
    if unknown := [name for name in names if name not in SPECS]:
        raise SystemExit(f"No model {unknown[0]!r}; there are: {', '.join(SPECS)}")
    return list(names or default)
