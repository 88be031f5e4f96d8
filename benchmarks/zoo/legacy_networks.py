"""The models that need tf-keras: transformers' TensorFlow classes (below version 5) and recurrent layers."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.zoo.catalog import Spec
from benchmarks.zoo.recipes import Recipe


def _recurrent(name: str) -> Any:
    import tf_keras

    layer = {"lstm": tf_keras.layers.LSTM, "gru": tf_keras.layers.GRU}[name]
    return tf_keras.Sequential([layer(256, return_sequences=True), layer(256)])


def _transformer(name: str) -> Any:
    import transformers

    if name == "whisper_tiny":
        from transformers.models.whisper.modeling_tf_whisper import TFWhisperEncoder

        return TFWhisperEncoder(transformers.WhisperConfig())
    if name == "gpt2":
        return transformers.TFGPT2Model(transformers.GPT2Config(use_cache=False))
    if name == "vit_base":
        return transformers.TFViTModel(transformers.ViTConfig())
    return transformers.TFBertModel(transformers.BertConfig())


def export(spec: Spec, path: Path) -> None:
    """A transformer gives its last hidden state. A text model's attention mask hides the zeros of its ids."""
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    is_recurrent, sample = spec.name in ("lstm", "gru"), tf.constant(spec.sample_input(0))
    model = _recurrent(spec.name) if is_recurrent else _transformer(spec.name)

    def forward(x: Any) -> dict[str, Any]:
        mask = {"attention_mask": tf.cast(x != 0, tf.int32)} if x.dtype.is_integer else {}
        return {"y": model(x) if is_recurrent else model(x, **mask)[0]}

    forward(sample)
    # Biases of 0 and scales of 1 would be optimized away, which trained ones are not.
    for index, weight in enumerate(model.weights):
        if weight.shape.num_elements() == weight.shape[-1]:
            weight.assign_add(Recipe(spec.seed + index, tuple(weight.shape), 0.02).make())
    module = tf.Module()
    module.kept = list(model.weights)
    shape = [small if small == large else None for small, large in zip(*spec.shapes)]
    module.forward = tf.function(forward, input_signature=[tf.TensorSpec(shape, sample.dtype, "x")])
    tf.saved_model.save(module, str(path), signatures=module.forward)
