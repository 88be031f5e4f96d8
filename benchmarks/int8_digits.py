"""The held-out accuracy of a small convolutional classifier of scikit-learn's digits, in INT8.

python -m benchmarks.int8_digits FOLDER [-o FILE]

The classifier is trained into FOLDER unless it is there already, which needs TensorFlow and scikit-learn.
It is then measured in each way that this machine allows: as the TensorFlow graph, as TensorRT networks in
the interpreter, and as engines on a GPU.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import passes
from benchmarks.measure import RESULTS, write_results
from bindings import tensorflow, tensorrt
from passes.execute.loader import loaded_session
from passes.ir import Array, Model
from passes.testing.backend import InterpreterBackend
from passes.trt.precision.histogram import METHODS
from passes.trt.runtime import NoGpuError, Queue

TENSORFLOW, INTERPRETER, GPU = "TensorFlow graph", "networks in the interpreter", "engines on a GPU"

_KERNELS = ((3, 3, 1, 16), (3, 3, 16, 32), (512, 64), (64, 10))
_STEPS, _BATCH, _SAMPLE_FILES = 600, 64, 8


def train(folder: Path) -> None:
    """Writes the graph, 512 training images as samples, and the 30% of the images that were held out."""
    from sklearn.datasets import load_digits

    tf, digits, random = tensorflow.library(), load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))
    images, labels = (digits.images[order, ..., None] / 16).astype(np.float32), digits.target[order]
    trained = len(order) * 7 // 10
    kernels = [random.normal(0, (2 / np.prod(shape[:-1])) ** 0.5, shape) for shape in _KERNELS]
    biases = [np.zeros(shape[-1]) for shape in _KERNELS]
    variables = [tf.Variable(each, dtype=tf.float32) for each in (*kernels, *biases)]

    @tf.function  # type: ignore[untyped-decorator]
    def descend(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, _logits(x, variables)))
        for variable, gradient in zip(variables, tape.gradient(loss, variables)):
            variable.assign_sub(0.1 * gradient)

    for batch in random.integers(0, trained, (_STEPS, _BATCH)):
        descend(images[batch], labels[batch])
    weights = [variable.numpy() for variable in variables]
    with tf.Graph().as_default() as graph:
        tf.identity(
            _logits(tf.compat.v1.placeholder(tf.float32, (None, 8, 8, 1), "image"), weights), "logits"
        )

    (folder / "samples").mkdir(parents=True, exist_ok=True)
    for number, batch in enumerate(np.split(images[: _SAMPLE_FILES * _BATCH], _SAMPLE_FILES)):
        np.savez_compressed(folder / "samples" / f"{number}.npz", image=batch)
    np.savez_compressed(folder / "held_out.npz", images=images[trained:], labels=labels[trained:])
    (folder / "digits.pb").write_bytes(graph.as_graph_def().SerializeToString())


def _logits(x: Any, weights: list[Any]) -> Any:
    tf = tensorflow.library()
    kernels, biases = weights[: len(_KERNELS)], weights[len(_KERNELS) :]
    for kernel, bias in zip(kernels[:2], biases):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, _KERNELS[2][0]])
    x = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, kernels[2]), biases[2]))
    return tf.nn.bias_add(tf.matmul(x, kernels[3]), biases[3])


def _in_tensorflow(model: Model, images: Array) -> Any:
    with loaded_session(model, None) as session:
        return session.run("logits:0", {"image:0": images})


def _served(**options: Any) -> Callable[[Model, Array], Any]:
    def run(model: Model, images: Array) -> Any:
        return passes.trt.load(model, strict=True, **options).signatures["serving_default"](image=images)[
            "logits"
        ]

    return run


def measure(folder: Path, way: str) -> Iterator[dict[str, Any]]:
    """A row for float32, then one for each method of calibration."""
    held_out = np.load(folder / "held_out.npz")
    images, labels = held_out["images"], held_out["labels"]
    run = {TENSORFLOW: _in_tensorflow, INTERPRETER: _served(backend=InterpreterBackend()), GPU: _served()}[
        way
    ]
    reference = None
    for method in (None, *METHODS):
        model = passes.load(folder / "digits.pb")
        int8 = {"precision": "int8", "samples": folder / "samples", "simulate": way == TENSORFLOW}
        options: dict[str, Any] = {**int8, "calibration": method} if method else {"tf32": False}
        report = passes.trt.convert(model, shapes={"image": [images.shape]}, require_full=True, **options)
        logits = run(model, images)
        reference = logits if reference is None else reference
        accuracy, before = (100 * float(np.mean(each.argmax(1) == labels)) for each in (logits, reference))
        (engine,) = report.engines
        yield {
            "ran_as": way,
            "calibration": method,
            "int8_layers": f"{len(engine.int8_nodes)} of {len(_KERNELS)}",
            "images": len(labels),
            "accuracy_percent": round(accuracy, 2),
            "points_lost": round(before - accuracy, 2),
            "relative_error_of_logits": round(
                float(np.linalg.norm(logits - reference) / np.linalg.norm(reference)), 4
            ),
            "kept_wider": [each.reason for each in engine.kept],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "int8_digits.json")
    args = parser.parse_args()
    if not (args.folder / "digits.pb").exists():
        train(args.folder)
    ways = [TENSORFLOW, INTERPRETER] if tensorflow.is_installed() else [INTERPRETER]
    with contextlib.suppress(NoGpuError):
        Queue()
        ways.append(GPU)
    rows = []
    for row in (row for way in ways for row in measure(args.folder, way)):
        rows.append(row)
        print(row, flush=True)
    write_results(args.output, rows, built_with=tensorrt.version())


if __name__ == "__main__":
    main()
