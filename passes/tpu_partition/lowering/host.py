"""The ops that set up and call a TPU, and the marks that TPU graphs carry."""

import re

from numpy.typing import ArrayLike

from passes.ir import DType, Function, Graph, Model, Node, Value
from passes.ir.guards import forget_guards
from passes.ir.semantics import INERT, function_has_effects
from passes.manager import Builder, Context
from passes.ops import infer_shapes
from passes.tpu_partition.edits import hand_on, make_constant, refusal
from passes.tpu_partition.markers import (
    CLUSTER_ATTRS,
    HOST_ATTR,
    METADATA,
    PARTITIONED,
    PIVOT_ATTR,
    SHARDING_ATTRS,
    is_tpu_device,
)

_SETUP = frozenset({"ConfigureDistributedTPU", "ConfigureAndInitializeGlobalTPU"})
_CONSTANTS: dict[str, ArrayLike] = {
    "TPUOrdinalSelector": [0],
    # An empty CompilationResultProto says that all went well.
    "TPUCompilationResult": b"",
    "ConfigureDistributedTPU": b"",
    "ConfigureAndInitializeGlobalTPU": [],
    "ShutdownTPUSystem": True,
}
_NO_OPS = frozenset({METADATA, "ShutdownDistributedTPU", "TPUCompileSucceededAssert"})
# Advice to the compiler, with no effect on values.
_HINTS = frozenset({"XlaSharding", "XlaSetBound", "XlaOptimizationBarrier"})
HOST_OPS = _NO_OPS | _HINTS | set(_CONSTANTS)

_MARKS = frozenset(
    {*CLUSTER_ATTRS, *SHARDING_ATTRS, PIVOT_ATTR, HOST_ATTR, "_composite_device", "allowed_devices"}
)
_REMOTE_DEVICE = re.compile(r"job:(?!localhost(/|$))|COMPOSITE")


def lower_host_ops(graph: Graph, context: Context) -> None:
    for node in graph.find(*HOST_OPS, "XlaSetDynamicDimensionSize"):
        op = node.op
        if op in _SETUP and node.output.uses:
            raise refusal(node, "the graph reads the TPU's topology from it")
        if op in _SETUP and node.output.name in graph.outputs:
            context.note(f"{node.name} no longer sets up a TPU, and yields an empty topology")
        if op in _CONSTANTS:
            make_constant(node, _CONSTANTS[op])
        elif op in _NO_OPS:
            graph.rewrite(node, "NoOp", ())
        elif op in _HINTS:
            hand_on(node, node.inputs[: len(node.outputs)])
        else:
            # Inputs were padded to one size for all replicas; this tells how much of that is real.
            (padded, axis, size), build = node.inputs, Builder(node)
            hand_on(node, [build.op("GatherV2", padded, _count_to(build, size), axis)])


def _count_to(build: Builder, end: Value) -> Value:
    return build.op("Range", build.constant(0), end, build.constant(1))


def find_padded_batches(model: Model) -> list[Node]:
    """The BatchFunction nodes whose functions may rely on being handed one of the allowed batch sizes."""
    padded = []
    for node in (node for graph in model.graphs for node in graph.find("BatchFunction")):
        called = [model.functions[n] for n in model.reachable_functions(node.callees) if n in model.functions]
        if node.attr("allowed_batch_sizes") and any(map(_may_need_whole_batches, called)):
            padded.append(node)
    return padded


def _may_need_whole_batches(function: Function) -> bool:
    infer_shapes(function)
    is_spread = any(node.attr("num_replicas") > 1 for node in function.find(METADATA))
    is_fixed = any(value.shape and isinstance(value.shape[0], int) for value in function.arguments[:1])
    return is_spread or is_fixed or bool(function.find(*PARTITIONED))


def lower_calls(model: Model, padded: list[Node]) -> None:
    """Callees go first, so that each call knows whether its function still has effects."""
    functions = [
        model.functions[n] for n in model.reachable_functions(model.functions) if n in model.functions
    ]
    for graph in [*functions, model.graph]:
        for node in graph.find("TPUPartitionedCall", "BatchFunction"):
            op = (
                "StatefulPartitionedCall"
                if function_has_effects(model, node.attr("f").name)
                else "PartitionedCall"
            )
            attrs, arguments = {key: node.attr(key) for key in ("f", "Tout")}, list(node.inputs)
            if node in padded:
                _call_on_padded_batch(node, op, attrs)
                continue
            ordinal = arguments.pop() if node.op == "TPUPartitionedCall" else None
            graph.rewrite(node, op, arguments, attrs)
            if ordinal is not None:
                _keep_order(node, ordinal)


def _keep_order(call: Node, ordinal: Value) -> None:
    """The number of the core is dropped, but not what had to run before it."""
    source = ordinal.node
    sources = source.control_inputs if source.op in INERT else [call.graph.anchor(ordinal)]
    for each in list(sources):
        call.add_control_input(each)
    call.graph.remove_if_unused([source])


def _call_on_padded_batch(node: Node, op: str, attrs: dict[str, object]) -> None:
    """Repeat the first row up to the next allowed size, as BatchFunction does, and drop those results."""
    build, count = Builder(node), len(node.attr("Tin"))
    size = build.op("GatherV2", build.op("Shape", node.inputs[0]), build.constant(0), build.constant(0))
    allowed = build.constant(node.attr("allowed_batch_sizes"), DType.INT32)
    largest = build.op("Maximum", size, build.constant(max(node.attr("allowed_batch_sizes"))))
    fitting = build.op("SelectV2", build.op("GreaterEqual", allowed, size), allowed, largest)
    rows = _count_to(build, build.op("Min", fitting, build.constant(0)))
    rows = build.op("SelectV2", build.op("Less", rows, size), rows, build.constant(0))
    batched = [build.op("GatherV2", value, rows, build.constant(0)) for value in node.inputs[:count]]
    results = build.multi_op(op, *batched, *node.inputs[count:], **attrs)
    for source in node.control_inputs:
        results[0].node.add_control_input(source)
    real_rows = _count_to(build, size)
    hand_on(node, [build.op("GatherV2", value, real_rows, build.constant(0)) for value in results])


def find_scaffolding(graph: Graph) -> list[Node]:
    """The pivots and metadata, which only order a cluster after what came before it."""
    return [node for node in graph.sorted_nodes() if node.op == METADATA or PIVOT_ATTR in node.attrs]


def clear_marks(graph: Graph) -> None:
    if isinstance(graph, Function):
        graph.attrs = {key: value for key, value in graph.attrs.items() if not _is_mark(key, value)}
    for node in graph:
        for key in [key for key, value in node.attrs.items() if _is_mark(key, value)]:
            node.remove_attr(key)
        if is_tpu_device(node.device) or _REMOTE_DEVICE.search(node.device):
            node.set_device("")
        # Guards were cached while the node counted as protected.
        forget_guards(node)


def _is_mark(key: str, value: object) -> bool:
    return key in _MARKS or key.startswith("_tpu_") or (key == "_xla_compile_device_type" and value == b"TPU")


def remove_scaffolding(nodes: list[Node]) -> None:
    for node in nodes:
        # With several dependencies it stays, which takes fewer edges than handing each to every reader.
        if node.op == "NoOp" and not node.is_removed and not node.is_pinned and len(node.control_inputs) <= 1:
            node.graph.bypass(node)
