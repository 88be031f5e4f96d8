"""Running a plugin for one node."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from bindings import cuda, nvrtc
from passes.ir import Array, DType, GraphpassError, Node
from passes.trt.network.registry import Unsupported
from passes.trt.plugins.plugin import Kernel, Plugin, Trace, attributes_for
from passes.trt.plugins.symbolic import Known, Size, SizeExpr, TensorDesc, evaluate
from passes.trt.runtime.arrays import DeviceArray, Shape
from passes.trt.runtime.queue import StreamScope

Launch = Callable[[StreamScope, Sequence[DeviceArray], Sequence[DeviceArray], Known], object]

_MOST_KERNELS_KEPT = 256


class PluginNode:
    """A plugin applied to a node. It keeps all that it needs, so the node may change afterwards."""

    def __init__(self, plugin: Plugin, node: Node) -> None:
        self.plugin = plugin
        self.name = node.name
        types = [value.dtype for value in node.outputs]
        self._node = Node(node.graph, node.name, node.op, dict(node.attrs), types)
        for copy, value in zip(self._node.outputs, node.outputs):
            copy.port = value.port
        self._prepared: dict[tuple[tuple[np.dtype[Any], int], ...], tuple[Trace, Launch]] = {}

    def on_host(self, inputs: Sequence[Array]) -> list[Array]:
        """By the plugin's reference. Raises Unsupported."""
        reference = self.plugin.on_host
        if reference is None:
            raise Unsupported(f"plugin {self.plugin.op} has no reference for the host")
        trace = self._trace(inputs)
        answer = reference(*inputs, **attributes_for(reference, self._node))
        arrays = answer if isinstance(answer, tuple | list) else [answer]
        positions = self.plugin.positions(self._node, len(trace.outputs))
        return [np.asarray(arrays[position], trace.outputs[position].dtype) for position in positions]

    def enqueue(
        self, job: StreamScope, inputs: Sequence[DeviceArray], writable: Collection[int]
    ) -> tuple[list[DeviceArray], list[Shape]]:
        """The node's outputs, and the largest shapes that they could have had. Raises Unsupported.

        `writable` has the positions of the inputs that nothing else will read.
        """
        key = tuple((array.dtype, array.ndim) for array in inputs)
        if key not in self._prepared:
            trace = self._trace(inputs)
            self._prepared[key] = trace, self._launcher(trace)
        trace, launch = self._prepared[key]
        known = trace.bind([array.shape for array in inputs])
        bounds = self._integers([size.upper_bound for size in trace.sizes], known)
        known.update(zip([size.expr for size in trace.sizes], bounds))
        largest = [self._integers(output.shape, known) for output in trace.outputs]

        inputs, outputs = list(inputs), []
        for output, shape in zip(trace.outputs, largest):
            if output.alias is None:
                outputs.append(job.empty(shape, output.dtype))
                continue
            position = trace.inputs.index(output.alias)
            if position not in writable:
                inputs[position] = job.copy(inputs[position])
            outputs.append(inputs[position].view(shape))
        sizes = [job.copy(np.zeros((), np.int32)) for _ in trace.sizes]
        launch(job, inputs, [*outputs, *sizes], known)

        if sizes:
            for size, bound, written in zip(trace.sizes, bounds, job.to_host(sizes)):
                if not 0 <= written <= bound:
                    raise self._error(f"it wrote the size {written}, but its upper bound is {bound}")
                known[size.expr] = int(written)
            outputs = [a.view(self._integers(desc.shape, known)) for a, desc in zip(outputs, trace.outputs)]
        positions = self.plugin.positions(self._node, len(outputs))
        return [outputs[position] for position in positions], [largest[position] for position in positions]

    def _trace(self, inputs: Sequence[Array | DeviceArray]) -> Trace:
        trace = Trace(self.plugin, self._node, [a.dtype for a in inputs], [a.ndim for a in inputs])
        for value, position in zip(self._node.outputs, self.plugin.positions(self._node, len(trace.outputs))):
            dtype = DType.of(trace.outputs[position].dtype)
            if value.dtype not in (dtype, DType.UNKNOWN):
                raise self._error(f"it gives {dtype} where the graph has {value.dtype}")
        return trace

    def _launcher(self, trace: Trace) -> Launch:
        if (implementation := self.plugin.on_device) is not None:
            attributes = attributes_for(implementation, self._node)
            return lambda job, inputs, outputs, known: implementation(
                *inputs, outputs=tuple(outputs), stream=cuda.StreamHandle(job.stream.handle), **attributes
            )
        if (make_kernel := self.plugin.make_kernel) is None:
            raise Unsupported(f"plugin {self.plugin.op} has neither an implementation nor a kernel")
        outputs = (*trace.outputs, *trace.sizes)
        kernel = make_kernel(*trace.inputs, outputs=outputs, **attributes_for(make_kernel, self._node))
        return functools.partial(self._launch_kernel, kernel, [*trace.inputs, *outputs])

    def _launch_kernel(
        self,
        kernel: Kernel,
        descs: Sequence[TensorDesc],
        job: StreamScope,
        inputs: Sequence[DeviceArray],
        outputs: Sequence[DeviceArray],
        known: Known,
    ) -> None:
        grid, block = (self._integers([*sizes, 1, 1][:3], known) for sizes in (kernel.grid, kernel.block))
        if 0 in grid:
            return
        addresses = {desc: array.address for desc, array in zip(descs, (*inputs, *outputs))}
        arguments: list[np.generic] = []
        for argument in kernel.arguments:
            if isinstance(argument, TensorDesc):
                arguments.append(np.uint64(addresses[argument]))
            elif isinstance(argument, np.generic):
                arguments.append(argument)
            elif isinstance(argument, int | SizeExpr):
                arguments.append(np.int64(self._integer(argument, known)))
            else:
                arguments.append(np.float32(argument))
        try:
            loaded = _loaded(job.queue.device, kernel.source, kernel.name)
        except nvrtc.CompileError as error:
            raise self._error(f"its kernel does not compile:\n{error}") from error
        job.held.append(loaded)
        loaded.launch(job.stream.handle, grid, block, self._integer(kernel.shared_bytes, known), arguments)

    def _integer(self, size: Size, known: Known) -> int:
        value = evaluate(size, known)
        if not isinstance(value, int):
            raise self._error("a size depends on a SizeTensor that the shape function did not return")
        return value

    def _integers(self, sizes: Iterable[Size], known: Known) -> Shape:
        values = tuple([self._integer(size, known) for size in sizes])
        if min(values, default=0) < 0:
            raise self._error(f"the sizes {list(values)} include a negative one")
        return values

    def _error(self, problem: str) -> GraphpassError:
        return GraphpassError(f"node {self.name!r}, plugin {self.plugin.op}: {problem}")


@functools.lru_cache(_MOST_KERNELS_KEPT)
def _loaded(device: cuda.Device, source: str, name: str) -> nvrtc.Kernel:
    return nvrtc.Kernel(device, nvrtc.compile_source(source, device.capability), name)
