"""Make the zoo: export it with Keras, or carry it to a host that has only NumPy and protobuf."""

import argparse
import os
from pathlib import Path

from benchmarks.zoo.catalog import select
from benchmarks.zoo.exported import Exported
from benchmarks.zoo.pack import pack, unpack


def _export(folder: Path, names: list[str]) -> None:
    # The expected outputs come from TensorFlow's plain kernels, with no optimizer in between.
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    import tensorflow as tf

    from benchmarks.zoo.export import export

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    for name in select(names):
        model = Exported(folder, name)
        export(model)
        sensitivity, rounding = model.info["sensitivity"], model.info["rounding_error"]
        print(f"{name}: two inputs differ by {sensitivity:.2f}, rounding costs {rounding:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, paths in (
        ("export", "export models and their samples into FOLDER", ["folder"]),
        ("pack", "pack exported models into a small file", ["folder", "pack"]),
        ("unpack", "remake packed models in FOLDER", ["pack", "folder"]),
    ):
        command = commands.add_parser(name, help=summary)
        for path in paths:
            command.add_argument(path, type=Path)
        command.add_argument("names", nargs="*", help="default: all")
    arguments = parser.parse_args()
    if arguments.command == "export":
        _export(arguments.folder, arguments.names)
    elif arguments.command == "pack":
        pack(arguments.folder, arguments.pack, arguments.names)
    else:
        unpack(arguments.pack, arguments.folder, arguments.names)


if __name__ == "__main__":
    main()
