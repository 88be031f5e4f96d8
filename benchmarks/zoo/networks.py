"""The Keras models, untrained, on whichever backend Keras runs. Classifiers give logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import layers

from benchmarks.zoo.catalog import BERT_VOCABULARY, SMALL_VOCABULARY


def _application(factory: Callable[..., Any]) -> Any:
    return factory(weights=None, classifier_activation=None)


def _encoder_layers(x: Any, depth: int, heads: int) -> Any:
    width = x.shape[-1]
    for index in range(depth):
        attended = layers.MultiHeadAttention(heads, width // heads, name=f"attention_{index}")(x, x)
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        hidden = layers.Dense(4 * width, activation="gelu", name=f"expand_{index}")(x)
        x = layers.LayerNormalization()(
            layers.Add()([x, layers.Dense(width, name=f"contract_{index}")(hidden)])
        )
    return x


def _encoder() -> Any:
    tokens = keras.Input((128,), dtype="int32", name="tokens")
    return keras.Model(tokens, _encoder_layers(layers.Embedding(BERT_VOCABULARY, 768)(tokens), 12, 12))


def _masked_encoder() -> Any:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = _encoder_layers(layers.Embedding(SMALL_VOCABULARY, 128, mask_zero=True)(tokens), 2, 4)
    return keras.Model(tokens, layers.Dense(32)(layers.GlobalAveragePooling1D()(x)))


def _bilstm() -> Any:
    tokens = keras.Input((40,), dtype="int32", name="tokens")
    x = layers.Bidirectional(layers.LSTM(128))(layers.Embedding(SMALL_VOCABULARY, 64)(tokens))
    return keras.Model(tokens, layers.Dense(32)(x))


def _double_convolution(x: Any, filters: int) -> Any:
    for _ in range(2):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return x


def _unet() -> Any:
    """Takes any height and width that 8 divides. Grows by both of the usual means."""
    x = image = keras.Input((None, None, 3), name="image")
    skips = []
    for filters in (16, 32, 64):
        skips.append(_double_convolution(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = _double_convolution(x, 128)
    growers = layers.Conv2DTranspose(64, 2, 2), layers.UpSampling2D(), layers.Conv2DTranspose(16, 2, 2)
    for grow, skip in zip(growers, reversed(skips)):
        x = _double_convolution(layers.Concatenate()([grow(x), skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(4, 1)(x))


_BUILDERS: dict[str, Callable[[], Any]] = {
    "resnet50": partial(_application, keras.applications.ResNet50),
    "encoder": _encoder,
    "mobilenet_v2": partial(_application, keras.applications.MobileNetV2),
    "efficientnet_b0": partial(_application, keras.applications.EfficientNetB0),
    "unet": _unet,
    "bilstm": _bilstm,
    "masked_encoder": _masked_encoder,
    "mobilenet_v3_small": partial(_application, keras.applications.MobileNetV3Small),
    "convnext_tiny": partial(_application, keras.applications.ConvNeXtTiny),
    "inception_v3": partial(_application, keras.applications.InceptionV3),
    "densenet121": partial(_application, keras.applications.DenseNet121),
    "xception": partial(_application, keras.applications.Xception),
    "efficientnet_v2_b0": partial(_application, keras.applications.EfficientNetV2B0),
    "mobilenet_v3_large": partial(_application, keras.applications.MobileNetV3Large),
}


def build(name: str) -> Any:
    keras.utils.set_random_seed(0)
    return _BUILDERS[name]()
