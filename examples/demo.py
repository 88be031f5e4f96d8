"""Export a Keras model, convert it to TensorRT, verify the result and run it: python examples/demo.py FOLDER

It needs graphpass[tf,rtx] and no GPU. The models, the input and the report stay in FOLDER.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import numpy as np
from keras import layers

IMAGE = (64, 64, 3)


def convolve(x: keras.KerasTensor, filters: int, strides: int = 1) -> keras.KerasTensor:
    x = layers.Conv2D(filters, 3, strides, padding="same", use_bias=False)(x)
    # Statistics as training would leave them, so that folding them into the weights is a real test.
    return layers.BatchNormalization(
        moving_mean_initializer=keras.initializers.RandomNormal(stddev=0.1),
        moving_variance_initializer=keras.initializers.RandomUniform(0.5, 1.5),
    )(x)


def residual_network() -> keras.Model:
    x = image = keras.Input(IMAGE, name="image")
    for filters in (16, 32, 64):
        x = layers.ReLU()(convolve(x, filters, strides=2))
        branch = convolve(layers.ReLU()(convolve(x, filters)), filters)
        x = layers.ReLU()(layers.Add()([x, branch]))
    return keras.Model(image, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))


def graphpass(folder: Path, purpose: str, arguments: str) -> None:
    print(f"\n== {purpose}\n$ graphpass {arguments}", flush=True)
    command = [sys.executable, "-m", "passes", *shlex.split(arguments)]
    if code := subprocess.run(command, cwd=folder).returncode:
        sys.exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    print(f"== Export a small residual network from Keras to {folder / 'model'}", flush=True)
    keras.utils.set_random_seed(0)
    residual_network().export(str(folder / "model"), verbose=False)
    np.save(folder / "images.npy", np.random.default_rng(0).random((4, *IMAGE), np.float32))

    graphpass(folder, "Convert it", "trt model -o fast_model --precision fp16 --report report.json --force")
    graphpass(folder, "Compare the result with the original", "verify model fast_model")
    graphpass(
        folder, "Run it: on TensorRT with a GPU, else natively", "run fast_model --feed image=images.npy"
    )
    print(f"\nBoth models and report.json are in {folder}.")


if __name__ == "__main__":
    main()
