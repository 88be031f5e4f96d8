"""Keras on its JAX backend in float16, compiled by XLA with the weights as constants."""

import os
from typing import Any

import numpy as np

from benchmarks.peers.runner import Runner, Task
from passes.formats.checkpoint import Checkpoint


def xla(task: Task) -> Runner:
    # By default JAX claims most of the GPU's memory, which the other contestants need too.
    os.environ.update(KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import jax
    import keras

    from benchmarks.zoo import networks

    keras.config.set_dtype_policy("float16")
    # Initial weights would each cost a compilation, only to be replaced.
    with keras.StatelessScope(initialize_variables=False):
        model = networks.build(task.model.name)
    checkpoint = Checkpoint(task.model.checkpoint)
    weights = [
        (variable, checkpoint[f"variables/{index}/.ATTRIBUTES/VARIABLE_VALUE"].astype(variable.dtype))
        for index, variable in enumerate(model.variables)
    ]

    def forward(inputs: Any) -> Any:
        with keras.StatelessScope(weights, initialize_variables=False):
            return model(inputs).astype(np.float32)

    on_host = task.inputs
    on_device = jax.device_put(on_host)
    compiled = jax.jit(forward).lower(on_device).compile()
    return Runner(
        {
            "device": lambda: compiled(on_device).block_until_ready(),
            "host": lambda: np.asarray(compiled(on_host)),
        }
    )
