"""Export a model with Keras, and record what TensorFlow computes with that export."""

import json
import shutil

import keras
import numpy as np
import tensorflow as tf

from benchmarks.zoo import legacy_networks, networks
from benchmarks.zoo.calibrate import calibrate, run_rounded
from benchmarks.zoo.exported import Exported, relative_error


def export(target: Exported) -> None:
    """Writes info.json last, so a model that has one is complete."""
    spec = target.spec
    for folder in (target.data, target.saved_model):
        shutil.rmtree(folder, ignore_errors=True)
    target.data.mkdir(parents=True)
    rounded = None
    if spec.is_legacy:
        legacy_networks.export(spec, target.saved_model)
    else:
        keras.backend.clear_session()
        model = networks.build(spec.name)
        calibrate(model, spec)
        model.export(str(target.saved_model), verbose=False)
        rounded = run_rounded(model, spec.sample_input(0))

    signature = tf.saved_model.load(str(target.saved_model)).signatures["serving_default"]
    (input_key,) = signature.structured_input_signature[1]
    (output_key,) = signature.structured_outputs
    outputs = []
    for sample in range(len(spec.shapes)):
        inputs = spec.sample_input(sample)
        outputs.append(signature(**{input_key: tf.constant(inputs)})[output_key].numpy())
        np.save(target.input_file(sample), inputs)
        np.save(target.expected_file(sample), outputs[-1])

    info = {
        "input": input_key,
        "output": output_key,
        "output_shapes": [output.shape for output in outputs],
        # The least distance between the outputs for two inputs, and the cost of 11-bit operands.
        "sensitivity": min(map(relative_error, outputs[-1][1:], outputs[-1][:-1])),
        "rounding_error": None if rounded is None else relative_error(rounded, outputs[0]),
        "versions": {"tensorflow": tf.__version__, "keras": keras.__version__},
    }
    (target.data / "info.json").write_text(json.dumps(info))
