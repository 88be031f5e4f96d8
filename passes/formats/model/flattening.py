"""Freezing a SavedModel or a MetaGraph into a plain GraphDef."""

from collections.abc import Hashable

from passes.formats.meta_graph.collections import node_name
from passes.formats.meta_graph.context import MetaGraph
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.formats.saved_model.freezing import freeze
from passes.formats.saved_model.origin import origin_of
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import DType, Graph, GraphpassError, Model, Node, Signature, has_effects
from passes.ir.calls import called_functions
from passes.ir.interface import legal_node_name
from passes.ir.library import drop_functions, used_functions
from passes.ir.semantics import ANONYMOUS, CALL
from passes.ir.traversal import ancestors, keep_only

_INIT_NAME = "init_all_tables"
_ADVICE = "Write a SavedModel instead, or choose a signature or outputs that do without it"


def as_graph(model: Model) -> None:
    """Keep only what the signatures need, with constants for variables. A graph is left as it is.

    Call it before a pipeline whose result is to be a GraphDef. The feeds and fetches of a TensorFlow 2
    model are named after its signatures' keys. Raises if state or assets are needed.
    """
    source, graph = origin_of(model), model.graph
    if (meta := source.meta) is None:
        return
    model.pin_signatures()
    functions, is_object_based = used_functions(model), meta.objects is not None
    meta.drop_objects(model)
    if is_object_based:
        _drop_repeated_signatures(model)
    signatures = model.signatures.values()
    inputs = [name for signature in signatures for name in signature.inputs.values()]
    outputs = [name for signature in signatures for name in signature.outputs.values()]
    if not outputs and source.saved_model is not None:
        raise GraphpassError(f"{source.path}: has no signature to freeze. Name the outputs")
    run = [name for name in meta.run_targets if name in graph]
    needed = ancestors(graph.node(node_name(name)) for name in (*inputs, *outputs, *run))
    setup = _needed_init_ops(graph, meta, needed)
    needed = ancestors([*needed, *setup])
    for tensor, file in meta.assets.items():
        if node_name(tensor) in graph and graph.value(tensor).node in needed:
            raise GraphpassError(f"the model cannot be frozen: it reads the asset {file!r}. {_ADVICE}")

    graph.set_interface(inputs, outputs, [*run, *(node.name for node in setup)])
    keep_only(graph, needed)
    model.variables = {name: tensor for name, tensor in model.variables.items() if name in graph}
    kept = freeze(model, None).kept
    if source.saved_model is not None or meta.checkpoint is not None:
        tables = [graph.node(name) for name in (meta.saved.tables if meta.saved else ()) if name in graph]
        variables = [node for node in graph.find(*VARIABLE_OPS) if node.attr("shared_name") != ANONYMOUS]
        for node in (*variables, *tables):
            reason = kept.get(node.name, "its value cannot be made a constant")
            raise GraphpassError(f"the model cannot be frozen: {node.name!r} is state: {reason}. {_ADVICE}")
    if steps := [node for node in setup if has_effects(node)]:
        run.append(graph.add("NoOp", name=_INIT_NAME, control_inputs=steps).name)
        source.notes.append(f"Run the op {run[-1]!r} once before the outputs: it fills the graph's tables.")
    graph.set_interface(inputs, outputs, run)
    graph.remove_if_unused(setup)
    if is_object_based:
        _name_after_keys(model)
    drop_functions(model, functions)
    source.meta = source.saved_model = None
    model.pin_signatures()


def _needed_init_ops(graph: Graph, meta: MetaGraph, needed: dict[Node, None]) -> list[Node]:
    """The steps of the init ops that touch the state which `needed` uses."""
    steps = ancestors(graph.node(name) for name in meta.init_ops if name in graph)
    chosen: dict[Node, None] = {}
    count = -1
    while count != len(chosen):
        count, used = len(chosen), ancestors([*needed, *chosen])
        for node in steps:
            if node in needed or any(value.uses for value in node.outputs):
                continue
            state = [v.node for v in node.inputs if v.dtype in (DType.RESOURCE, DType.UNKNOWN) or v.is_ref]
            # Without a handle to go by, a function or a custom op may reach any state by its name.
            is_opaque = not state and (node.definition is None or (bool(node.callees) and has_effects(node)))
            if is_opaque or any(each in used for each in state):
                chosen[node] = None
    return list(chosen)


def _drop_repeated_signatures(model: Model) -> None:
    """Keras exports one function under two keys."""
    seen = set()
    for key in sorted(model.signatures, key=lambda key: key != DEFAULT_KEY):
        if (identity := _signature_key(model, model.signatures[key])) in seen and identity is not None:
            del model.signatures[key]
        seen.add(identity)


def _signature_key(model: Model, signature: Signature) -> Hashable:
    """Equal for signatures that are one call of equal functions on equal inputs; None if it is no call."""
    outputs = {key: model.graph.value(name) for key, name in signature.outputs.items()}
    calls = {value.node for value in outputs.values()}
    if len(calls) != 1 or (call := calls.pop()).op not in CALL or not (functions := called_functions(call)):
        return None
    keys = {name: key for key, name in signature.inputs.items()}
    passed = tuple((keys[v.name], v.node.attrs.get("shape")) if v.name in keys else v for v in call.inputs)
    nodes = [*functions[0].argument_nodes, *functions[0].sorted_nodes()]
    place = {node: position for position, node in enumerate(nodes)}
    body = tuple(
        (
            node.op,
            frozenset(item for item in node.attrs.items() if item[0] != "_user_specified_name"),
            tuple((place[value.node], value.index) for value in node.inputs),
            tuple(place[each] for each in node.control_inputs),
        )
        for node in nodes
    )
    return passed, body, tuple((key, value.index) for key, value in outputs.items())


def _name_after_keys(model: Model) -> None:
    """Replace names such as `serving_default_x` and `StatefulPartitionedCall:1`."""
    graph, targets, renamed = model.graph, model.graph.targets, []
    graph.set_interface((), (), targets)
    has_several = len(model.signatures) > 1
    for key, signature in model.signatures.items():
        prefix = f"{key}/" if has_several and key != DEFAULT_KEY else ""
        for name, tensor in signature.inputs.items():
            if (node := graph.value(tensor).node).op == "Placeholder" and not node.is_pinned:
                graph.rename(node, graph.unique_name(legal_node_name(prefix + name)))
                signature.inputs[name] = node.output.name
        for name, tensor in signature.outputs.items():
            node = graph.add("Identity", [graph.value(tensor)], name=legal_node_name(prefix + name))
            signature.outputs[name] = node.output.name
        for side, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            nodes = {name: node_name(tensor) for name, tensor in tensors.items()}
            renamed += [
                f"the {side} {old!r} is named {new!r}" for old, new in nodes.items() if new != prefix + old
            ]
    if renamed:
        origin_of(model).notes.append(f"Node names must be legal and unique, so {', '.join(renamed)}.")
    signatures = model.signatures.values()
    graph.set_interface(
        [name for signature in signatures for name in signature.inputs.values()],
        [name for signature in signatures for name in signature.outputs.values()],
        targets,
    )
