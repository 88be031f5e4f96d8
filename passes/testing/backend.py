"""Serve a converted model with the network interpreter in place of a GPU.

    passes.trt.load(path, backend=InterpreterBackend())

Plans are found, built and cached as usual, but what runs is the network that each was built from.
Plugins run by their references.
"""

import contextlib
import threading
from collections.abc import Collection, Sequence
from typing import Any

from passes.testing.network import NetworkError, evaluate
from passes.trt.engines import build
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import Profile
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import EngineError
from passes.trt.runtime.arrays import Shape
from passes.trt.serving.backend import Executable, HostScope, StreamScope

__all__ = ["InterpreterBackend"]

# TensorRT's networks are not safe to read from two threads at once.
_one_at_a_time = threading.Lock()


class InterpreterBackend:
    identity = "the network interpreter"

    def job(self) -> contextlib.AbstractContextManager[StreamScope]:
        return contextlib.nullcontext(HostScope())

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        return _Interpreted(node, profile)

    def run_plugin(
        self, job: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        outputs = plugin.on_host(inputs)
        return outputs, [output.shape for output in outputs]


class _Interpreted:
    compilations = 0

    def __init__(self, node: EngineNode, profile: Profile) -> None:
        with _one_at_a_time:
            self._network = build.build_network(node.function, node.settings, profile)
        definition = self._network.definition
        self._inputs = {definition.get_input(index).name for index in range(definition.num_inputs)}

    def enqueue(self, job: Any, inputs: Sequence[Any]) -> list[Any]:
        named = {f"input_{position}": array for position, array in enumerate(inputs)}
        try:
            with _one_at_a_time:
                outputs = evaluate(self._network, {name: named[name] for name in self._inputs})
        except NetworkError as error:
            raise EngineError(str(error)) from error
        return [outputs[f"output_{position}"] for position in range(len(outputs))]

    def compiled_kernels(self) -> bytes | None:
        return None
