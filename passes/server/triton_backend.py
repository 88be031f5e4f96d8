"""The model that Triton's Python backend runs. An exported repository imports it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from passes.ir import GraphpassError
from passes.manager.plugins import load_installed_plugins
from passes.server.batches import run_batched
from passes.trt.serving import load


class TritonPythonModel:
    """Triton calls these methods by their names."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        parameters = {key: each["string_value"] for key, each in config["parameters"].items()}
        load_installed_plugins()
        self._served = load(
            Path(arguments["model_repository"], arguments["model_version"], parameters["model"]),
            tags=json.loads(parameters["tags"]),
            cache_dir=parameters.get("cache_dir"),
            device=int(arguments["model_instance_device_id"]),
        )
        self._signature = self._served.signatures[parameters["signature"]]
        self._is_batched = config["max_batch_size"] > 0

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        feeds = [{tensor.name(): self._array(tensor) for tensor in request.inputs()} for request in requests]
        batches = [feeds] if self._is_batched else [[each] for each in feeds]
        return [
            triton.InferenceResponse(error=triton.TritonError(str(result), triton.TritonError.INVALID_ARG))
            if isinstance(result, GraphpassError)
            else triton.InferenceResponse(
                [triton.Tensor(name, np.atleast_1d(array)) for name, array in result.items()]
            )
            for batch in batches
            for result in run_batched(self._signature, batch)
        ]

    def _array(self, tensor: Any) -> Any:
        is_scalar = self._signature.inputs[tensor.name()].shape == ()
        return tensor.as_numpy().reshape(()) if is_scalar else tensor.as_numpy()
