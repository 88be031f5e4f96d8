"""Running a plugin for one node."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bindings import MissingExtraError, cuda, nvrtc
from passes.ir import Array, DType, GraphpassError, Node
from passes.ops import CannotEvaluate
from passes.ops.sizes import known_array
from passes.trt.network.registry import Unsupported
from passes.trt.plugins.plugin import BuiltIn, Kernel, Plugin, Trace, attributes_for
from passes.trt.plugins.symbolic import Known, Size, SizeExpr, TensorDesc, evaluate
from passes.trt.runtime.arrays import DeviceArray, Shape
from passes.trt.runtime.queue import StreamScope

Launch = Callable[[StreamScope, Sequence[DeviceArray], Sequence[DeviceArray], Known], object]

_MOST_KERNELS_KEPT = 256
_MOST_LAUNCHES_KEPT = 256


class PluginNode:
    """A plugin applied to a node. It keeps all that it needs, so the node may change afterwards."""

    def __init__(self, plugin: Plugin | BuiltIn, node: Node) -> None:
        self.plugin = plugin
        self.name = node.name
        types = [value.dtype for value in node.outputs]
        self._node = Node(node.graph, node.name, node.op, dict(node.attrs), types)
        for copy, value in zip(self._node.outputs, node.outputs):
            copy.port = value.port
        scalars = node.inputs[plugin.tensors :][: plugin.scalars] if isinstance(plugin, BuiltIn) else ()
        # Reading a constant back from the GPU would wait for the engine before it.
        self._constants = [known_array(value) for value in scalars]
        self._unavailable = ""
        self._prepared: dict[Hashable, tuple[Trace, Launch]] = {}

    def on_host(self, inputs: Sequence[Array]) -> list[Array]:
        """By the plugin's reference. Raises Unsupported."""
        if isinstance(self.plugin, BuiltIn):
            with _declining():
                arrays = self.plugin.reference(
                    self._node, *inputs[: self.plugin.tensors + self.plugin.scalars]
                )
            return [np.asarray(array, value.dtype.numpy) for array, value in zip(arrays, self._node.outputs)]
        reference = self.plugin.on_host
        if reference is None:
            raise Unsupported(f"plugin {self.plugin.op} has no reference for the host")
        trace = self._trace(self.plugin, inputs)
        answer = reference(*inputs, **attributes_for(reference, self._node))
        arrays = answer if isinstance(answer, tuple | list) else [answer]
        return [np.asarray(arrays[at], trace.outputs[at].dtype) for at in self._positions(trace)]

    def largest_shapes(self, inputs: Sequence[Array]) -> list[Shape]:
        """The bounds that `enqueue` would give for these inputs. Raises Unsupported."""
        if isinstance(self.plugin, BuiltIn):
            scalars = inputs[self.plugin.tensors :][: self.plugin.scalars]
            trace, _ = self._plan(self.plugin, inputs[: self.plugin.tensors], scalars)
        else:
            trace = self._trace(self.plugin, inputs)
        largest = self._bind(trace, inputs)[2]
        return [largest[position] for position in self._positions(trace)]

    def enqueue(
        self, scope: StreamScope, inputs: Sequence[DeviceArray], writable: Collection[int]
    ) -> tuple[list[DeviceArray], list[Shape]]:
        """The node's outputs, and the largest shapes that they could have had. Raises Unsupported.

        `writable` has the positions of the inputs that nothing else will read.
        """
        trace, launch = self._prepare(scope, inputs)
        known, bounds, largest = self._bind(trace, inputs)

        inputs, outputs = list(inputs), []
        for output, shape in zip(trace.outputs, largest):
            if output.alias is None:
                outputs.append(scope.empty(shape, output.dtype))
                continue
            position = trace.inputs.index(output.alias)
            if position not in writable:
                inputs[position] = scope.copy(inputs[position])
            outputs.append(inputs[position].view(shape))
        sizes = [scope.copy(np.zeros((), np.int32)) for _ in trace.sizes]
        launch(scope, inputs, [*outputs, *sizes], known)

        if sizes:
            for size, bound, written in zip(trace.sizes, bounds, scope.to_host(sizes)):
                if not 0 <= written <= bound:
                    raise self._error(f"it wrote the size {written}, but its upper bound is {bound}")
                known[size.expr] = int(written)
            outputs = [a.view(self._integers(desc.shape, known)) for a, desc in zip(outputs, trace.outputs)]
        positions = self._positions(trace)
        return [outputs[position] for position in positions], [largest[position] for position in positions]

    def _bind(
        self, trace: Trace, inputs: Sequence[Array | DeviceArray]
    ) -> tuple[dict[SizeExpr, Any], Shape, list[Shape]]:
        """The unknowns, with each data-dependent size at its bound; those bounds; and the outputs' shapes."""
        known = trace.bind([array.shape for array in inputs])
        bounds = self._integers([size.upper_bound for size in trace.sizes], known)
        known.update(zip([size.expr for size in trace.sizes], bounds))
        return known, bounds, [self._integers(output.shape, known) for output in trace.outputs]

    def _positions(self, trace: Trace) -> Sequence[int]:
        count = len(trace.outputs)
        return range(count) if isinstance(self.plugin, BuiltIn) else self.plugin.positions(self._node, count)

    def _prepare(self, scope: StreamScope, inputs: Sequence[DeviceArray]) -> tuple[Trace, Launch]:
        plugin = self.plugin
        key: Hashable
        if isinstance(plugin, BuiltIn):
            tensors, given = inputs[: plugin.tensors], zip(self._constants, inputs[plugin.tensors :])
            scalars = scope.to_host([array if constant is None else constant for constant, array in given])
            key = *[(a.dtype, a.shape) for a in tensors], *[(a.shape, a.tobytes()) for a in scalars]
            make = functools.partial(self._plan, plugin, tensors, scalars)
        else:
            key = tuple([(array.dtype, array.ndim) for array in inputs])
            make = functools.partial(self._launcher, plugin, inputs)
        if (prepared := self._prepared.get(key)) is None:
            if len(self._prepared) >= _MOST_LAUNCHES_KEPT:
                self._prepared.clear()
            prepared = self._prepared[key] = make()
        return prepared

    def _plan(
        self, plugin: BuiltIn, tensors: Sequence[Array | DeviceArray], scalars: Sequence[Array]
    ) -> tuple[Trace, Launch]:
        descs = [TensorDesc(array.shape, array.dtype) for array in tensors]
        with _declining():
            launches = plugin.plan(self._node, *descs, *scalars)
        trace = Trace(descs, launches.outputs)
        return trace, functools.partial(self._launch_kernels, launches.kernels, trace)

    def _trace(self, plugin: Plugin, inputs: Sequence[Array | DeviceArray]) -> Trace:
        trace = plugin.trace(self._node, [a.dtype for a in inputs], [a.ndim for a in inputs])
        for value, position in zip(self._node.outputs, self._positions(trace)):
            dtype = DType.of(trace.outputs[position].dtype)
            if value.dtype not in (dtype, DType.UNKNOWN):
                raise self._error(f"it gives {dtype} where the graph has {value.dtype}")
        return trace

    def _launcher(self, plugin: Plugin, inputs: Sequence[DeviceArray]) -> tuple[Trace, Launch]:
        trace = self._trace(plugin, inputs)
        if (implementation := plugin.on_device) is not None:
            attributes = attributes_for(implementation, self._node)
            return trace, lambda scope, inputs, outputs, known: implementation(
                *inputs, outputs=tuple(outputs), stream=cuda.StreamHandle(scope.stream.handle), **attributes
            )
        if (make_kernel := plugin.make_kernel) is None:
            raise Unsupported(f"plugin {plugin.op} has neither an implementation nor a kernel")
        outputs = (*trace.outputs, *trace.sizes)
        kernel = make_kernel(*trace.inputs, outputs=outputs, **attributes_for(make_kernel, self._node))
        return trace, functools.partial(self._launch_kernels, [kernel], trace)

    def _launch_kernels(
        self,
        kernels: Sequence[Kernel],
        trace: Trace,
        scope: StreamScope,
        inputs: Sequence[DeviceArray],
        outputs: Sequence[DeviceArray],
        known: Known,
    ) -> None:
        arrays = dict(zip(trace.inputs, inputs)) | dict(zip((*trace.outputs, *trace.sizes), outputs))
        for kernel in kernels:
            grid, block = (self._integers([*sizes, 1, 1][:3], known) for sizes in (kernel.grid, kernel.block))
            if 0 in grid:
                continue
            arguments: list[np.generic] = []
            for argument in kernel.arguments:
                if isinstance(argument, TensorDesc):
                    if argument not in arrays:
                        arrays[argument] = scope.empty(self._integers(argument.shape, known), argument.dtype)
                    arguments.append(np.uint64(arrays[argument].address))
                elif isinstance(argument, np.generic):
                    arguments.append(argument)
                elif isinstance(argument, int | SizeExpr):
                    arguments.append(np.int64(self._integer(argument, known)))
                else:
                    arguments.append(np.float32(argument))
            loaded = self._load(scope.queue.device, kernel)
            scope.held.append(loaded)
            shared_bytes = self._integer(kernel.shared_bytes, known)
            loaded.launch(scope.stream.handle, grid, block, shared_bytes, arguments)

    def _load(self, device: cuda.Device, kernel: Kernel) -> nvrtc.Kernel:
        if self._unavailable:  # Failing to compile again would slow every call.
            raise Unsupported(self._unavailable)
        try:
            return _loaded(device, kernel.source, kernel.name)
        except (nvrtc.CompileError, MissingExtraError) as error:
            # Nobody asked for a built-in kernel, so its op can run as it otherwise would.
            if isinstance(self.plugin, BuiltIn):
                self._unavailable = f"its built-in kernel is not available: {error}"
                raise Unsupported(self._unavailable) from error
            if isinstance(error, MissingExtraError):
                raise
            raise self._error(f"its kernel does not compile:\n{error}") from error

    def _integer(self, size: Size, known: Known) -> int:
        value = size if type(size) is int else evaluate(size, known)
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


@contextlib.contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except CannotEvaluate as error:
        raise Unsupported(str(error)) from error


@functools.lru_cache(_MOST_KERNELS_KEPT)
def _compiled(source: str, capability: tuple[int, int]) -> bytes:
    return nvrtc.compile_source(source, capability)


@functools.lru_cache(_MOST_KERNELS_KEPT)
def _loaded(device: cuda.Device, source: str, name: str) -> nvrtc.Kernel:
    return nvrtc.Kernel(device, _compiled(source, device.capability), name)
