"""Build a static FP16 plan from an ONNX file with TensorRT's parser."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.peers import onnx_files
from benchmarks.zoo.exported import Exported
from bindings import tensorrt


def build_plan(onnx_folder: Path, model: Exported, shape: Sequence[int]) -> Any:
    """Uses the library and the builder settings that graphpass uses."""
    network = tensorrt.Network()
    parser = tensorrt.library().OnnxParser(network.definition, tensorrt.logger())
    serialized = onnx_files.load(onnx_files.file_of(onnx_folder, model.name), shape)
    if not parser.parse(serialized):
        raise RuntimeError("; ".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
    return network.build()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.onnx_plan", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("onnx_folder", type=Path)
    parser.add_argument("name")
    parser.add_argument("plan", type=Path)
    arguments = parser.parse_args()
    model = Exported(arguments.folder, arguments.name)
    arguments.plan.write_bytes(build_plan(arguments.onnx_folder, model, model.spec.shapes[0]))


if __name__ == "__main__":
    main()
