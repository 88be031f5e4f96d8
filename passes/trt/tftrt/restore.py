"""Undoing TF-TRT, whose ops TensorFlow 2.18 and later do not have."""

from passes.ir import Function, FunctionRef, Graph, GraphpassError, Model, Node
from passes.ir.library import called_function, drop_functions
from passes.ir.semantics import ENTER
from passes.ir.splice import splice
from passes.manager import Context, register_pass
from passes.ops.tftrt import ENGINE_OP
from passes.trt.tftrt.resources import remove_resources
from passes.trt.tftrt.segments import native_segment


@register_pass("restore-tftrt")
def restore_tftrt(model: Model, context: Context) -> None:
    """Turn each TRTEngineOp back into its subgraph, so that a TF-TRT model loads in any TensorFlow.

    Reads the forms of TensorFlow 1.10 to 2.17. The ops, objects and assets that hold TF-TRT's engines are
    removed. An engine that was saved without its subgraph is an error.

    Example: `TRTEngineOp(x, segment_func=dense)` becomes the MatMul and BiasAdd of `dense`.
    """
    segments: dict[str, Function] = {}
    restored = []
    for graph in model.graphs:
        frames = {node.attrs.get("frame_name", "") for node in graph.find(*ENTER)}
        for engine in [node for node in graph.sorted_nodes() if node.written_op == ENGINE_OP]:
            restored.append(engine.name)
            function = native_segment(engine)
            segments[function.name] = function
            _restore(engine, function, frames)
    if restored:
        _mark_feeds(model.graph)
    drop_functions(model, segments)
    for name in restored:
        context.fired("restore_engine", name)
    for name in remove_resources(model):
        context.fired("remove_resource", name)
    if any(node.attrs.get("data_format") == "NCHW" for function in segments.values() for node in function):
        context.note("TF-TRT left ops in NCHW, which a CPU may refuse: the pass convert-layout undoes that.")


def _restore(engine: Node, function: Function, frames: set[str]) -> None:
    graph = engine.graph
    uses = [
        (use, _position(engine, value.port, value.index)) for value in engine.outputs for use in value.uses
    ]
    types = [value.dtype for value in function.results]
    if any(position >= len(types) for _, position in uses):
        raise GraphpassError(f"node {engine.name!r} ({ENGINE_OP}) is read for an output that it lacks")
    attrs = {
        "f": FunctionRef(function.name),
        "Tin": [each.dtype for each in function.arguments],
        "Tout": types,
    }
    if len(engine.inputs) == len(function.arguments):
        graph.rewrite(engine, "PartitionedCall", engine.inputs, attrs)
    if called_function(engine) is None:
        raise GraphpassError(
            f"node {engine.name!r} ({ENGINE_OP}) does not fit its subgraph {function.name!r}"
        )
    for (user, slot), position in uses:
        user.set_input(slot, engine.outputs[position])
    # TF-TRT chose that GPU. The subgraph's nodes have the devices that their author gave them.
    engine.set_device("")
    for node in splice(engine, function, frames):
        if not node.is_removed and (name := node.name.removeprefix(f"{engine.name}/")) not in graph:
            graph.rename(node, name)
    if engine.outputs:
        graph.replace(engine, list(engine.inputs))


def _position(engine: Node, port: str | None, index: int) -> int:
    """In a function, an unknown op's outputs are listed as they are first read: `out_tensor:1` may lead."""
    if port is None:
        return index
    number = port.removeprefix("out_tensor").removeprefix(":") or "0"
    if not (number.isascii() and number.isdigit()):
        raise GraphpassError(f"node {engine.name!r} ({ENGINE_OP}) has no output {port!r}")
    return int(number)


def _mark_feeds(graph: Graph) -> None:
    """Rewriting a node forgets that it is fed."""
    graph.set_interface(graph.inputs, graph.outputs, graph.targets)
