"""One export, in a process that has not yet imported TensorFlow."""

import os
from pathlib import Path

from benchmarks.zoo.exported import Exported


def export_and_describe(folder: Path, name: str) -> None:
    # The expected outputs come from TensorFlow's plain kernels, with no optimizer in between.
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    import tensorflow as tf

    from benchmarks.zoo.export import export

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    export(model := Exported(folder, name))
    rounding = "" if (error := model.info["rounding_error"]) is None else f", rounding costs {error:.1e}"
    print(f"{name}: two inputs differ by {model.info['sensitivity']:.2f}{rounding}", flush=True)
