"""Serve a converted model with the network interpreter in place of a GPU.

    passes.trt.load(path, backend=passes.testing.InterpreterBackend())

Plans are found, built and cached as usual, but what runs is the network that each was built from.
Plugins run by their references.
"""

import contextlib
import math
import threading
from collections.abc import Collection, Sequence
from typing import Any, Self

from bindings import tensorrt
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
    """A backend for `passes.trt.load` that runs each layer in NumPy, and rounds it to its precision."""

    identity = "the network interpreter"
    _deadline = math.inf

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # Not later in a callback. TensorRT's bindings keep the state of the thread that imports them,
        # and Python frees that of one of TensorFlow's threads when its callback returns.
        tensorrt.library()
        return super().__new__(cls)

    def scope(self) -> contextlib.AbstractContextManager[StreamScope]:
        return contextlib.nullcontext(HostScope())

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        with _one_at_a_time:
            return Interpreted(build.build_network(node.function, node.settings, profile), self._deadline)

    def run_plugin(
        self, scope: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        outputs = plugin.on_host(inputs)
        return outputs, [output.shape for output in outputs]


class Interpreted:
    """An engine's network, with the interface of a loaded plan."""

    def __init__(self, network: tensorrt.Network, deadline: float = math.inf) -> None:
        self._network, self._deadline = network, deadline
        definition = network.definition
        self._inputs = {definition.get_input(index).name for index in range(definition.num_inputs)}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        named = {f"input_{position}": array for position, array in enumerate(inputs)}
        used = {name: named[name] for name in self._inputs}
        try:
            with _one_at_a_time:
                outputs = evaluate(self._network, used, deadline=self._deadline)
        except (NetworkError, TimeoutError) as error:
            raise EngineError(str(error)) from error
        return [outputs[f"output_{position}"] for position in range(len(outputs))]

    def enqueue(self, scope: Any, inputs: Sequence[Any]) -> list[Any]:
        return self(inputs)

    def compiled_kernels(self) -> bytes | None:
        return None
