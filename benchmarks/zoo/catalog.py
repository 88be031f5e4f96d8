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
GPT2_VOCABULARY = 50257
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
    batches: tuple[int, ...] = (1, 32)
    """Its rows in the GPU suite."""
    is_legacy: bool = False
    """Whether it needs tf-keras, and perhaps transformers, in place of Keras 3."""

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode())

    def sample_input(self, index: int) -> NDArray[Any]:
        return self.draw(self.seed + index, self.shapes[index])


def _pixels(seed: int, shape: Shape) -> recipes.Floats:
    """For the models that rescale their own input."""
    return (recipes.images(seed, shape) + np.float32(1)) * np.float32(127.5)


def _features(seed: int, shape: Shape) -> recipes.Floats:
    return recipes.Recipe(seed, shape).make()


def _pictures(size: int) -> tuple[Shape, Shape]:
    return (1, size, size, 3), (4, size, size, 3)


def _words(vocabulary: int, padded: bool = False) -> Callable[[int, Shape], NDArray[Any]]:
    return partial(recipes.tokens, vocabulary=vocabulary, padded=padded)


_ENCODER_BRANCHES = r"(attention_output|contract_\d+)/kernel"
_ZOO = (
    Spec("resnet50", _pictures(224), branch_ends=r"_3_bn/"),
    Spec("encoder", ((1, 128), (4, 128)), _words(BERT_VOCABULARY), _ENCODER_BRANCHES, (1, 8)),
    Spec("mobilenet_v2", _pictures(224), branch_ends=r"block_(2|4|5|7|8|9|11|12|14|15)_project_BN/"),
    Spec("efficientnet_b0", _pictures(224), _pixels, r"block\d[b-z]_project_bn/"),
)
_EXTRA = (
    Spec("unet", ((1, 64, 96, 3), (4, 128, 112, 3))),
    Spec("bilstm", ((1, 40), (4, 40)), _words(SMALL_VOCABULARY)),
    Spec("masked_encoder", ((1, 24), (4, 57)), _words(SMALL_VOCABULARY, padded=True), _ENCODER_BRANCHES),
    Spec("mobilenet_v3_small", _pictures(224), _pixels, r"expanded_conv_(2|4|5|7|9|10)_project_bn/"),
    Spec("convnext_tiny", _pictures(224), _pixels, r"layer_scale/"),
    Spec("inception_v3", _pictures(299), batches=(1, 16)),
    Spec("densenet121", _pictures(224)),
)
_TEXTS, _FRAMES = ((1, 128), (2, 384)), ((1, 100, 80), (4, 100, 80))
_GPU_SUITE_ONLY = (
    Spec("bert_base", _TEXTS, _words(BERT_VOCABULARY, padded=True), batches=(1, 8), is_legacy=True),
    Spec("gpt2", _TEXTS, _words(GPT2_VOCABULARY, padded=True), batches=(1, 8), is_legacy=True),
    Spec("vit_base", ((1, 3, 224, 224), (2, 3, 224, 224)), _features, batches=(1, 16), is_legacy=True),
    Spec("whisper_tiny", ((1, 80, 3000), (2, 80, 3000)), _features, batches=(1,), is_legacy=True),
    Spec("xception", _pictures(299), branch_ends=r"block([5-9]|1[0-2])_sepconv3_bn/", batches=(1, 16)),
    Spec("efficientnet_v2_b0", _pictures(224), _pixels, r"block\d[b-z]_project_bn/"),
    Spec("mobilenet_v3_large", _pictures(224), _pixels, r"expanded_conv_(2|4|5|7|8|9|11|13|14)_project_bn/"),
    Spec("lstm", _FRAMES, _features, is_legacy=True),
    Spec("gru", _FRAMES, _features, is_legacy=True),
)

SPECS = {spec.name: spec for spec in _ZOO + _EXTRA}
"""The models that a suite takes by default."""
ALL_SPECS = SPECS | {spec.name: spec for spec in _GPU_SUITE_ONLY}
ZOO = tuple(spec.name for spec in _ZOO)
"""The models on which the fusions were developed."""
WIDER = (*(spec.name for spec in _GPU_SUITE_ONLY), "inception_v3", "densenet121")
"""The further models on which GPU latency is measured."""
GROUPS = {"zoo": ZOO, "wider": WIDER}


def select(names: Sequence[str], default: Sequence[str] = tuple(SPECS)) -> list[str]:
    """The models named on a command line, where a group's name stands for its models."""
    chosen = [each for name in names for each in GROUPS.get(name, [name])]
    if unknown := [name for name in chosen if name not in ALL_SPECS]:
        raise SystemExit(f"No model {unknown[0]!r}; there are: {', '.join([*ALL_SPECS, *GROUPS])}")
    return chosen or list(default)
