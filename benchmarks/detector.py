"""Time keras-hub's RetinaNet on a GPU, and the share of it that follows the last convolution.

The model has a ResNet-50, 80 classes and random weights. Its last layers are scaled so that `--candidates`
anchors pass the score threshold. Three exports are timed: `whole`, from pixels to boxes; `network`, up to the
last convolution; and `decoder`, the rest alone. Exits with 1 if the detections differ from TensorFlow's.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import passes.trt
from benchmarks.measure import RESULTS, cost_of, run_module, write_results
from passes.execute.timing import time_calls, warm_up
from passes.trt.runtime import Queue

PARTS = ("whole", "network", "decoder")
_CLASSES = 80


def _retinanet(size: int, blocks: list[int]) -> Any:
    # The package's own __init__ imports every model, and with them tokenizers and download clients.
    if (spec := importlib.util.find_spec("keras_hub")) is None:
        raise SystemExit("this needs keras-hub: pip install --no-deps keras-hub")
    sys.modules["keras_hub"] = importlib.util.module_from_spec(spec)
    resnet, pyramid, detector = (
        importlib.import_module(f"keras_hub.src.models.{name}")
        for name in (
            "resnet.resnet_backbone",
            "retinanet.retinanet_backbone",
            "retinanet.retinanet_object_detector",
        )
    )
    shape = size, size, 3
    encoder = resnet.ResNetBackbone(
        [64], [7], [64, 128, 256, 512], blocks, [1, 2, 2, 2], "bottleneck_block", image_shape=shape
    )
    backbone = pyramid.RetinaNetBackbone(encoder, min_level=3, max_level=7, use_p5=True, image_shape=shape)
    return detector.RetinaNetObjectDetector(backbone, _CLASSES)


def _scale_heads(model: Any, images: Any, candidates: int) -> None:
    """As initialized, every score is within rounding of 0.5 and every box is tiny."""
    heads = {"cls_logits": model.classification_head, "bbox_regression": model.box_head}
    for head in heads.values():
        head.prediction_layer.bias.assign(head.prediction_layer.bias * 0)
    outputs = {key: np.asarray(value) for key, value in model(images).items()}
    for (key, head), spread in zip(heads.items(), (1, 0.2)):
        layer, factor = head.prediction_layer, spread / outputs[key].std()
        layer.kernel.assign(layer.kernel * factor)
        outputs[key] = outputs[key] * factor
    passing = np.sort(outputs["cls_logits"].max(axis=-1), axis=None)[-candidates - 1 :][:2]
    bias = model.classification_head.prediction_layer.bias
    bias.assign(bias - passing.mean())


def export(folder: Path, size: int, candidates: int, blocks: list[int]) -> None:
    """Writes each part with its inputs, and TensorFlow's detections."""
    import keras
    import tensorflow as tf

    # With its constant folding, TensorFlow 2.22 suppresses boxes that overlap nothing in keras-hub's loop.
    tf.config.optimizer.set_experimental_options({"constant_folding": False})
    keras.utils.set_random_seed(0)
    model = _retinanet(size, blocks)
    images = np.random.default_rng(0).standard_normal((1, size, size, 3), np.float32)
    _scale_heads(model, images, candidates)
    logits = {key: np.asarray(value) for key, value in model(images).items()}
    parts: dict[str, tuple[Any, dict[str, Any]]] = {
        "whole": (lambda images: model.decode_predictions(model(images), images), {"images": images}),
        "network": (lambda images: model(images), {"images": images}),
        "decoder": (lambda **logits: model.decode_predictions(logits, tf.zeros(images.shape)), logits),
    }
    for name, (function, inputs) in parts.items():
        specs = {key: tf.TensorSpec(array.shape, name=key) for key, array in inputs.items()}
        module = tf.Module()
        module.weights = [] if name == "decoder" else [each.value for each in model.variables]
        traced = tf.function(function, autograph=False).get_concrete_function(**specs)
        tf.saved_model.save(module, str(folder / name), traced)
        np.savez(folder / f"{name}.npz", **inputs)
    np.savez(folder / "detections.npz", **{key: x.numpy() for key, x in traced(**logits).items()})


def prepare(folder: Path, arguments: argparse.Namespace) -> None:
    sizes = "--size", arguments.size, "--candidates", arguments.candidates, "--blocks", *arguments.blocks
    cost_of("benchmarks.detector", "--stage", "export", "--folder", folder, *sizes)

    def convert(name: str) -> None:
        flags = "-o", folder / f"{name}.trt", "--precision", "fp32" if name == "decoder" else "fp16"
        if failure := run_module("passes", "trt", folder / name, *flags).failure:
            raise SystemExit(f"{name}: {failure}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(convert, PARTS))


def share_found(wanted: Any, got: Any) -> float:
    """Of TensorFlow's detections, those that are there with the same label and within a pixel."""
    count = int(wanted["num_detections"][0])
    is_near = np.abs(wanted["boxes"][0, :count, None] - got["boxes"][0]).max(axis=-1) < 1
    return float((is_near & (wanted["labels"][0, :count, None] == got["labels"][0])).any(axis=1).mean())


def measure(folder: Path, calls: int) -> list[dict[str, Any]]:
    queue, wanted, rows = Queue(), np.load(folder / "detections.npz"), []
    for name in PARTS:
        served = passes.trt.load(folder / f"{name}.trt", strict=True, cache_dir=folder / "cache")
        signature, on_host = served.signatures["serving_default"], dict(np.load(folder / f"{name}.npz"))
        row: dict[str, Any] = {"part": name, "needs_tensorflow": bool(signature.needs_tensorflow)}
        results = signature(**on_host)
        row |= {"engines": served.statistics.engine_calls, "kernels": served.statistics.plugin_calls}
        if name != "network":
            row |= {"detections": int(results["num_detections"][0]), "found": share_found(wanted, results)}
        modes = {"device": {key: queue.to_device(array) for key, array in on_host.items()}}
        for mode, inputs in (modes | {"host": on_host} if name == "whole" else modes).items():

            def call(signature: Any = signature, inputs: Any = inputs) -> None:
                signature(**inputs)

            warm_up(call)
            row[f"{mode}_ms"] = round(statistics.median(time_calls(call, calls=calls).wall) * 1000, 3)
        rows.append(row)
        print(row, flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detector", description=__doc__)
    parser.add_argument("--size", type=int, default=800, help="of the square image")
    parser.add_argument("--candidates", type=int, default=1000)
    parser.add_argument("--blocks", type=int, nargs=4, default=[3, 4, 6, 3], help="of the ResNet")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--folder", type=Path, help="keeps the models")
    parser.add_argument("--stage", choices=["export", "prepare", "measure"], help="only this, in --folder")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "detector.json")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if arguments.stage == "export":
            return export(folder, arguments.size, arguments.candidates, arguments.blocks)
        if arguments.stage != "measure":
            prepare(folder, arguments)
        if arguments.stage == "prepare":
            return None
        whole, network, decoder = rows = measure(folder, arguments.calls)
        anchors = np.load(folder / "decoder.npz")["cls_logits"].shape[1]
    shares = {
        "by_difference": round(1 - network["device_ms"] / whole["device_ms"], 3),
        "decoder_alone": round(decoder["device_ms"] / whole["device_ms"], 3),
    }
    print(f"{anchors} anchors; share of the time after the last convolution: {shares}")
    write_results(arguments.output, rows, anchors=anchors, share_after_last_convolution=shares)
    # FP16 moves a few scores across the threshold, or past their neighbours'.
    sys.exit(decoder["found"] < 1 or whole["found"] < 0.8 or whole["needs_tensorflow"])


if __name__ == "__main__":
    main()
