"""Make plain calls of those that only say how a function is to be run."""

from passes.core._algebra.linear import group_count
from passes.ir import DType, Function, Model, Node
from passes.ir.calls import redirect
from passes.ir.copying import copy_function
from passes.ir.library import called_function, function_in
from passes.ir.semantics import is_protected
from passes.manager import Context, register_pass
from passes.ops import infer_shapes, traits

_COMPILED = "_XlaMustCompile"
_XLA_REQUESTS = (_COMPILED, "_XlaCompile", "_XlaScope", "_XlaSeparateCompiledGradients", "_noinline")


def has_closed_calls(model: Model) -> bool:
    is_compiled = any(function.attrs.get(_COMPILED) for function in model.functions.values())
    return is_compiled or any(graph.find("BatchFunction") for graph in model.graphs)


@register_pass("open-calls")
def open_calls(model: Model, context: Context) -> None:
    """Turn BatchFunction and the calls of `jit_compile` functions into plain calls, for `inline` to open.

    Conversion runs it so that it finds engines inside them. Results stay the same, up to XLA's rounding,
    but TensorFlow no longer batches requests or compiles the function. A function stays compiled if only
    XLA can run it on a CPU, and batched if it relies on a batch of fixed size.

    Example: `BatchFunction(x, f=model)` becomes `StatefulPartitionedCall(x, f=model)`.
    """
    for graph in model.graphs:
        for node in graph.find("BatchFunction"):
            _unbatch(node, context)
    compiled = [function for function in model.functions.values() if function.attrs.get(_COMPILED)]
    callers = model.callers() if compiled else {}
    for function in compiled:
        calls = [node for node in callers[function.name] if called_function(node) is function]
        if not _needs_xla(function):
            _leave_xla(function, calls)
            context.fired("compiled_function", function.name)
            continue
        context.declined("compiled_function", "only XLA can run the function on a CPU")
        if calls and function.name in model.endpoints:
            # An engine can stand for a whole call, but not for one of an endpoint.
            private = copy_function(function, model)
            for node in calls:
                redirect(node, function.name, private.name)


def _unbatch(node: Node, context: Context) -> None:
    function = function_in(node, node.attrs.get("f"))
    if function is None or is_protected(node) or len(function.arguments) != len(node.inputs):
        return
    infer_shapes(node.graph)
    for argument, value in zip(function.argument_nodes, node.inputs[: len(node.attr("Tin"))]):
        declared = argument.attrs.get("_output_shapes")
        rows = declared[0].dims[0] if declared and declared[0].dims else None
        if rows is not None and (not value.shape or value.shape[0] != rows):
            context.declined("batch_function", "the function takes a batch of fixed size")
            return
    attrs = {"f": node.attr("f"), "Tout": node.attr("Tout")}
    node.graph.rewrite(node, "StatefulPartitionedCall", node.inputs, attrs)
    context.fired("batch_function", node.name)
    context.note(f"{node.name!r} no longer batches requests: let the server batch them")


def _needs_xla(function: Function) -> bool:
    infer_shapes(function)
    for node in function:
        is_channels_first = node.attrs.get("data_format", "").startswith("NC") and (
            node.op in traits.CONVOLUTION + traits.TRANSPOSED_CONVOLUTION or "Pool" in node.op
        )
        if is_protected(node) or is_channels_first or _lacks_cpu_kernel(node):
            return True
    return False


def _lacks_cpu_kernel(node: Node) -> bool:
    """On a CPU, TensorFlow has only the simplest of grouped convolutions, and dilates only Conv2D."""
    if node.op not in traits.CONVOLUTION + traits.TRANSPOSED_CONVOLUTION:
        return False
    is_dilated = set(node.attr("dilations")) != {1}
    if node.op == "Conv2D":
        return group_count(node) != 1 and (is_dilated or node.output.dtype is not DType.FLOAT32)
    image, weights = (value.shape for value in node.inputs[:2])
    return is_dilated or (node.op == "Conv3D" and not (image and weights and image[-1] == weights[-2]))


def _leave_xla(function: Function, calls: list[Node]) -> None:
    for key in _XLA_REQUESTS:
        function.attrs.pop(key, None)
        for node in calls:
            node.remove_attr(key)
    function.version += 1
