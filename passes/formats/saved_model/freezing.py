"""Freezing: choosing the variables that can become constants, and replacing them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from passes.formats.meta_graph.context import MetaGraph
from passes.formats.variables.binding import bind
from passes.formats.variables.uses import Uses
from passes.ir import Model, Node, Tensor
from passes.ir.library import drop_functions, used_functions
from passes.ir.traversal import ancestors, keep_only


@dataclass
class Frozen:
    """The variables that became constants, why each of the others did not, and what else was given up."""

    names: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def freeze(model: Model, meta: MetaGraph | None, only: Collection[str] | None = None) -> Frozen:
    """Freeze the variables, or `only` some, that no signature, init op or endpoint can write.

    The saver, and whatever else in the main graph no caller needs, is removed.
    """
    result, graph = Frozen(), model.graph
    objects = meta.objects if meta and only is None else None
    if meta is not None and meta.saved is None:
        result.notes.append(
            "No variable is frozen: the checkpoint is restored in a way that is not understood."
        )
    if not model.variables and objects is None:
        return result
    functions, traces = used_functions(model), list[str]()
    if meta is not None:
        meta.release(model)
        if objects is not None and meta.saved is not None:
            count = len(model.endpoints)
            traces = objects.drop_keras_functions()
            meta.refresh_endpoints(model)
            if len(model.endpoints) < count:
                result.notes.append(
                    "Keras's functions for single layers and for training were dropped: "
                    "load the result with tf.saved_model.load, not with Keras."
                )

    uses = Uses(model)
    live = _decide(model, meta, uses, traces, only, result)
    frozen = {name: model.variables.pop(name) for name in result.names}
    if meta is not None and not meta.trainable_variables.isdisjoint(frozen):
        result.notes.append(
            "The model is no longer trainable: its frozen variables cannot be read or assigned from Python."
        )
    writing = [name for name in traces if _obstacles(model, uses, name, frozen)]
    if meta is not None and objects is not None and writing:
        objects.drop_traces(writing)
        meta.refresh_endpoints(model)
        result.notes.append("Calling the loaded Keras model with training=True is no longer possible.")
    constants = {name: graph.value(name).tensor for name in (objects.constants if objects else ())}
    values = frozen | {name: tensor for name, tensor in constants.items() if tensor is not None}

    holders = [graph.node(name) for name in values]
    if meta is not None:
        needed = {part for name, parts in meta.variable_parts.items() if name not in frozen for part in parts}
        stay = set(meta.objects.constants if meta.objects else ()).difference(values)
        meta.unpin(model, set(meta.optional_targets()) - needed - stay)
    keep_only(graph, ancestors([*live, *holders, *(node for node in graph if node.is_pinned)]))
    drop_functions(model, functions)
    if values:
        bind(model, values)
    if meta is not None:
        meta.forget(model, values)
    return result


def _decide(
    model: Model,
    meta: MetaGraph | None,
    uses: Uses,
    traces: Collection[str],
    only: Collection[str] | None,
    result: Frozen,
) -> dict[Node, None]:
    """Sort the variables into `result`, and return the nodes of the main graph that can run."""
    graph, kept = model.graph, result.kept
    parts = meta.variable_parts if meta else {}
    optional = set(meta.optional_targets() if meta else ())
    for name in model.endpoints:
        if name not in traces:
            kept.update(_obstacles(model, uses, name, model.variables))
    if meta is not None and meta.objects is not None:
        captured = {name for captures in model.endpoints.values() for name in captures}
        # Keras 3.8 to 3.13 list each variable twice, and the signatures read the one that nothing captures.
        read = {node.name for node in ancestors(graph.value(name).node for name in graph.outputs)}
        unused = meta.objects.attributes - captured - read
        kept.update({name: "only Python code can use it" for name in model.variables if name in unused})
        if None in captured and (unmatched := set(model.variables) - meta.objects.variables):
            kept.update(dict.fromkeys(sorted(unmatched), "the object graph does not say what it is"))
    if only is not None:
        kept.update({name: "it was not asked for" for name in model.variables if name not in only})

    roots = [graph.value(name).node for name in (*graph.inputs, *graph.outputs)]
    roots += [graph.node(name) for name in graph.targets if name not in optional]
    # A TPU cluster runs as one unit, with the nodes that no output waits for.
    if clusters := {node.attrs.get("_tpu_replicate") for node in ancestors(roots)} - {None}:
        roots += [node for node in graph if node.attrs.get("_tpu_replicate") in clusters]
    count = -1
    # A variable that stays keeps its initializer, which may in turn run that of another.
    while count != len(kept):
        count = len(kept)
        staying = [name for name in parts if name in kept or name not in model.variables]
        live = ancestors([*roots, *(graph.node(n) for name in staying for n in parts[name] if n in graph)])
        for name, tensor in model.variables.items():
            if name not in kept and name in graph:
                use = uses.of_variable(graph.node(name), tensor, live)
                if obstacle := use.obstacle_for(tensor.dtype):
                    kept[name] = obstacle
    result.names = [name for name in model.variables if name not in kept and name in graph]
    return live


def _obstacles(model: Model, uses: Uses, endpoint: str, variables: dict[str, Tensor]) -> dict[str, str]:
    """Why each of the variables that an endpoint captures cannot be frozen, where there is a reason."""
    pairs = zip(reversed(model.endpoints[endpoint]), reversed(model.functions[endpoint].argument_nodes))
    found = {
        name: uses.of_argument(argument).obstacle_for(variables[name].dtype)
        for name, argument in pairs
        if name is not None and name in variables
    }
    return {name: obstacle for name, obstacle in found.items() if obstacle}
