"""Made-up strings that a model can decode: images, audio and tf.Examples. TensorFlow encodes them."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bindings import tensorflow
from passes.ir import DType, Node

_IMAGES = ("DecodeAndCropJpeg", "DecodeImage", "DecodeJpeg", "DecodePng", "ExtractJpegShape")
_EXAMPLES = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
DECODERS = frozenset({*_IMAGES, *_EXAMPLES, "DecodeBase64", "DecodeWav"})

_IMAGE_SHAPE = (48, 64, 3)
_SAMPLE_RATE = 16_000


def encoded(decoders: Sequence[Node], random: np.random.Generator) -> bytes:
    """One string that suits the nodes that decode it."""
    tf, ops = tensorflow.library(), {node.op for node in decoders}
    if not ops.isdisjoint(_EXAMPLES):
        content = _example([node for node in decoders if node.op in _EXAMPLES], random)
    elif "DecodeWav" in ops:
        samples = random.uniform(-0.5, 0.5, (_SAMPLE_RATE, 1)).astype(np.float32)
        content = tf.audio.encode_wav(samples, _SAMPLE_RATE).numpy()
    else:
        # DecodePng reads this format too.
        content = tf.io.encode_jpeg(random.integers(0, 256, _IMAGE_SHAPE, np.uint8)).numpy()
    return base64.urlsafe_b64encode(content) if "DecodeBase64" in ops else bytes(content)


def _example(parsers: Sequence[Node], random: np.random.Generator) -> bytes:
    example = tensorflow.library().train.Example()
    features = {key: (dtype, count) for parser in parsers for key, dtype, count in _features(parser)}
    for key, (dtype, count) in features.items():
        feature = example.features.feature[key]
        # 0 and 1 are ids in any table.
        ids = random.integers(0, 2, count).tolist()
        if dtype is DType.FLOAT32:
            feature.float_list.value.extend(random.uniform(0.1, 0.9, count))
        elif dtype is DType.INT64:
            feature.int64_list.value.extend(ids)
        else:
            feature.bytes_list.value.extend(str(each).encode() for each in ids)
    return bytes(example.SerializeToString(deterministic=True))


def _features(parser: Node) -> list[tuple[str, DType, int]]:
    """The key, the type and a valid number of values of each feature; none if the keys are not constant."""
    dense_types, sparse_types = parser.attr("Tdense"), parser.attr("sparse_types")
    keys: list[Any]
    if parser.op == "ParseSingleExample":
        keys = [*parser.attr("sparse_keys"), *parser.attr("dense_keys")]
    else:
        # Sparse, dense and ragged keys, in three vectors or one scalar each.
        count = 3 if parser.op == "ParseExampleV2" else len(sparse_types) + len(dense_types)
        arrays = [value.constant for value in parser.inputs[2 : 2 + count]]
        if any(array is None for array in arrays):
            return []
        keys = [key.decode() for array in arrays if array is not None for key in array.flat]
    sizes = [math.prod(size or 1 for size in shape.dims or ()) for shape in parser.attr("dense_shapes")]
    kinds = [
        *((dtype, 2) for dtype in sparse_types),
        *zip(dense_types, sizes),
        *((dtype, 2) for dtype in parser.attr("ragged_value_types", ())),
    ]
    return [(key, *kind) for key, kind in zip(keys, kinds)]
