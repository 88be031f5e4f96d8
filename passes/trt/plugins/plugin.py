"""Declaring a plugin, and applying its declaration to a node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from passes.ir import Dim, DType, GraphpassError, Node, ShapeAttr, Tensor
from passes.ops import CannotEvaluate
from passes.ops.registry import PartialShape, load_families, shape_rule
from passes.trt.network.registry import Unsupported
from passes.trt.plugins.symbolic import Size, SizeExpr, SizeTensor, TensorDesc, evaluate

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SUPPLIED_BY_THE_RUNTIME = ("outputs", "stream")

# On a call, names the built-in kernel that computes the same as the function.
KERNEL_ATTR = "_graphpass_kernel"

_registered: dict[str, Plugin] = {}
built_in: dict[str, BuiltIn] = {}


@dataclass(frozen=True)
class Kernel:
    """An `extern "C" __global__` function in CUDA C++, and how to launch it.

    Each of `arguments` fills one parameter: a TensorDesc as a pointer, a size or an int as a
    `long long`, a float as a `float`, a NumPy scalar as its own type. A TensorDesc that is no input or
    output is scratch memory. An empty grid launches nothing.
    """

    source: str
    name: str
    grid: Sequence[Size]
    block: Sequence[Size]
    arguments: Sequence[TensorDesc | Size | float | np.generic]
    shared_bytes: Size = 0


@dataclass(frozen=True)
class Launches:
    """The outputs of a node, then any SizeTensors; and the kernels that fill them, in order."""

    outputs: Sequence[TensorDesc]
    kernels: Sequence[Kernel]


@dataclass(frozen=True)
class BuiltIn:
    """A plugin that needs no registration. Unlike a user's, it is planned anew for each set of shapes.

    `plan` takes the node, TensorDescs of known sizes for the first `tensors` inputs, and the values of the
    next `scalars`. `reference` takes the node and the same inputs as arrays. Both may raise CannotEvaluate.
    """

    op: str
    tensors: int
    scalars: int
    plan: Callable[..., Launches]
    reference: Callable[..., Sequence[Any]]
    accepts: Callable[[Node], bool] = lambda node: True


class Plugin:
    """What `register` makes of a shape function. Give it `implementation` or `kernel`.

    Each function takes the op's inputs by position, and names the attributes that it wants as
    keyword-only parameters.
    """

    def __init__(self, op: str, describe: Callable[..., Any], output_names: Sequence[str]) -> None:
        self.op = op
        self.output_names = tuple(output_names)
        self.describe = describe
        self.on_device: Callable[..., object] | None = None
        self.make_kernel: Callable[..., Kernel] | None = None
        self.on_host: Callable[..., Any] | None = None

    def implementation(self, function: _Function) -> _Function:
        """Decorates `f(*inputs, outputs, stream)`, which enqueues work that fills `outputs`.

        The arrays expose `__cuda_array_interface__`. All work must go on the CUDA stream `stream`.
        """
        self.on_device = function
        return function

    def kernel(self, function: _Function) -> _Function:
        """Decorates `f(*inputs, outputs) -> Kernel`, which sees TensorDescs and is not run for each call."""
        self.make_kernel = function
        return function

    def reference(self, function: _Function) -> _Function:
        """Decorates `f(*inputs) -> outputs` on NumPy arrays: the fallback where TensorFlow has no such op."""
        self.on_host = function
        return function

    def trace(self, node: Node, dtypes: Sequence[np.dtype[Any]], ranks: Sequence[int]) -> Trace:
        """The shape function's answer for inputs of given dtypes and ranks."""
        inputs = [TensorDesc([SizeExpr() for _ in range(rank)], dtype) for dtype, rank in zip(dtypes, ranks)]
        answer = self.describe(*inputs, **attributes_for(self.describe, node))
        described = list(answer) if isinstance(answer, tuple | list) else [answer]
        if not all(isinstance(each, TensorDesc) and each not in inputs for each in described):
            raise GraphpassError(
                f"plugin {self.op}: the shape function must return new TensorDescs, such as x.like()"
            )
        return Trace(inputs, described)

    def _shape_rule(self, node: Node) -> list[PartialShape]:
        shapes = [value.shape for value in node.inputs if value.shape is not None]
        if len(shapes) < len(node.inputs):
            return []
        try:
            trace = self.trace(node, [value.dtype.numpy for value in node.inputs], [*map(len, shapes)])
        except Unsupported as error:
            raise CannotEvaluate(str(error)) from error
        known = trace.bind(shapes)
        outputs = [trace.outputs[position] for position in self.positions(node, len(trace.outputs))]
        for value, output in zip(node.outputs, outputs):
            if value.dtype is DType.UNKNOWN:  # No op definition says, and engines downstream must know.
                value.dtype = DType.of(output.dtype)
        return [tuple(evaluate(size, known) for size in output.shape) for output in outputs]

    def positions(self, node: Node, count: int) -> list[int]:
        """Which of the plugin's `count` outputs each of the node's is."""
        # A function body names the outputs of an op that has no definition, and does not number them.
        ports = [value.port.partition(":")[0] for value in node.outputs if value.port is not None]
        if ports and count > 1:
            if not set(ports) <= set(self.output_names[:count]):
                raise GraphpassError(f"plugin {self.op}: register it with outputs=[...] that names {ports}")
            return [self.output_names.index(port) for port in ports]
        if len(node.outputs) > count:
            raise GraphpassError(f"plugin {self.op} gives {count} outputs; node {node.name!r} has more")
        return list(range(len(node.outputs)))


def register(op: str, *, outputs: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Plugin]:
    """Decorates the shape function of a TensorFlow op: TensorDescs in, one or a tuple of them out.

    Register before converting and before `passes.trt.load`. A custom op with several outputs needs
    their names, in order. Raising Unsupported leaves a node to TensorFlow. It replaces a built-in kernel.
    """

    def declare(describe: Callable[..., Any]) -> Plugin:
        if op in _registered:
            raise GraphpassError(f"{op} already has a plugin")
        plugin = _registered[op] = Plugin(op, describe, outputs)
        load_families()
        shape_rule.setdefault(op, plugin._shape_rule)
        return plugin

    return declare


def unregister(op: str) -> None:
    """Models that are already loaded keep the plugin."""
    if op not in _registered:
        raise GraphpassError(f"{op} has no plugin")
    if shape_rule[op] == _registered.pop(op)._shape_rule:
        del shape_rule[op]


def registered() -> dict[str, Plugin | BuiltIn]:
    return {**built_in, **_registered}


def find(node: Node, among: Mapping[str, Plugin | BuiltIn] | None = None) -> Plugin | BuiltIn | None:
    """The plugin that serves a node. Strings, resources and variants never reach the GPU."""
    name = node.attr(KERNEL_ATTR).decode() if KERNEL_ATTR in node.attrs else node.op
    plugin = _registered.get(name, built_in.get(name)) if among is None else among.get(name)
    off_device = (DType.STRING, DType.RESOURCE, DType.VARIANT)
    if plugin is None or any(value.dtype in off_device for value in (*node.inputs, *node.outputs)):
        return None
    return plugin if isinstance(plugin, Plugin) or plugin.accepts(node) else None


def attributes_for(function: Callable[..., Any], node: Node) -> dict[str, Any]:
    """The node's attributes that a function names as keyword-only parameters."""
    wanted = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name not in _SUPPLIED_BY_THE_RUNTIME:
            default = () if parameter.default is parameter.empty else (parameter.default,)
            value = node.attr(name, *default)
            wanted[name] = tuple(map(_plain, value)) if isinstance(value, tuple) else _plain(value)
    return wanted


def _plain(value: Any) -> Any:
    match value:
        case DType():
            return value.numpy
        case Tensor():
            return value.array
        case ShapeAttr():
            return value.dims
        case bytes():
            return value.decode(errors="surrogateescape")
    return value


class Trace:
    """The inputs, outputs and data-dependent sizes of one node."""

    def __init__(self, inputs: Sequence[TensorDesc], described: Sequence[TensorDesc]) -> None:
        self.inputs = list(inputs)
        self.outputs: list[TensorDesc] = [each for each in described if not isinstance(each, SizeTensor)]
        self.sizes: list[SizeTensor] = [each for each in described if isinstance(each, SizeTensor)]

    def bind(self, shapes: Sequence[Sequence[Dim]]) -> dict[SizeExpr, Dim | None]:
        return {
            unknown: size
            for desc, shape in zip(self.inputs, shapes)
            for unknown, size in zip(desc.shape, shape)
            if isinstance(unknown, SizeExpr)
        }
