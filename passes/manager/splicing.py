"""Importing another model, or a TensorFlow function, as a function of a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bindings import tensorflow
from passes import formats
from passes.ir import Function, Graph, GraphpassError, Model, Node, ShapeAttr, Value, is_pure
from passes.ir.calls import redirect
from passes.ir.copying import copy_function, copy_model
from passes.ir.interface import signature_key
from passes.ir.library import IMPLEMENTS, called_function, drop_functions
from passes.ir.node import FED
from passes.ir.semantics import ENTER
from passes.ir.shape import contradicts
from passes.ir.splice import splice
from passes.ir.text import format_type
from passes.ir.traversal import needed_nodes

_REQUESTS_TO_STAY = ("_noinline", "_XlaMustCompile", IMPLEMENTS)


def traced(function: Callable[..., Any], inputs: Sequence[Value], named: Mapping[str, Value]) -> Model:
    """A model of the function at these types and shapes. Its keys sort in the order of the values."""
    tf = tensorflow.library()

    def flat(*tensors: Any) -> dict[str, Any]:
        results = function(*tensors[: len(inputs)], **dict(zip(named, tensors[len(inputs) :])))
        return {f"output_{at:05}": result for at, result in enumerate(tf.nest.flatten(results))}

    specs = [
        tf.TensorSpec(ShapeAttr.of(value.shape).dims, int(value.dtype), f"input_{at:05}")
        for at, value in enumerate((*inputs, *named.values()))
    ]
    return formats.load(tf.function(flat).get_concrete_function(*specs))


def arguments_for(source: Model, inputs: Sequence[Value], named: Mapping[str, Value]) -> list[Value]:
    """The values in the order of the model's inputs, checked against them."""
    keys = list(source.signatures[signature_key(source, None)].inputs)
    given = {**dict(zip(keys, inputs)), **named}
    if given.keys() != set(keys) or len(inputs) + len(named) != len(keys):
        raise GraphpassError(f"the spliced model takes the inputs {keys}: give one value for each")
    for key, value in given.items():
        wanted = source.input(key)
        if (value.dtype and value.dtype is not wanted.dtype) or contradicts(value.shape, wanted.shape):
            raise GraphpassError(
                f"the input {key!r} of the spliced model is {format_type(wanted)}, "
                f"but {value.name} is {format_type(value)}"
            )
    return [given[key] for key in keys]


def import_model(source: Model, model: Model) -> Function:
    """Add a function that computes the default signature of `source`, with its variables frozen."""
    if source.attachments:
        raise GraphpassError("a model with engines cannot be spliced: splice first, then convert")
    source, key = copy_model(source), signature_key(source, None)
    source.signatures = {key: source.signatures[key]}
    if source.origin is not None:
        formats.as_graph(source)
    signature, graph = source.signatures[key], source.graph
    fed, fetched = ([*map(graph.value, side.values())] for side in (signature.inputs, signature.outputs))
    nodes = needed_nodes(graph, [value.node for value in fetched], set(fed))
    for node in nodes:
        if node.op == FED:
            raise GraphpassError(
                f"the model cannot be spliced: only some outputs of {node.name!r} are inputs"
            )
        if node.definition is not None and "shared_name" in node.definition.attr_types:
            raise GraphpassError(f"the model cannot be spliced: {node.name!r} is a variable or a table")

    function = model.add_function("spliced")
    known = {value: function.add_argument(value.dtype) for value in fed}
    function.copy_nodes(nodes, known)
    for value in fetched:
        function.add_result(known[value])
    _import_callees(source, function)
    return function


def _import_callees(source: Model, function: Function) -> None:
    model, copies = function.model, dict[str, Function]()
    roots = [name for node in source.graph for name in node.callees]
    for name in source.reachable_functions(roots):
        if name in source.functions:
            copies[name] = copy_function(source.functions[name], model)
        elif model.templates.setdefault(name, source.templates[name]) != source.templates[name]:
            raise GraphpassError(f"both models have a function {name!r} with type parameters")
    for node in [node for graph in (function, *copies.values()) for node in graph]:
        renamed = [
            name for name in dict.fromkeys(node.callees) if name in copies and copies[name].name != name
        ]
        # In two steps, since one function's new name may be another's old one.
        for name in renamed:
            redirect(node, name, f"{name} renamed")
        for name in renamed:
            redirect(node, f"{name} renamed", copies[name].name)


def inline_pure_calls(call: Node) -> list[Node]:
    """Inline a call and the calls in it, as far as they are pure. Returns the new nodes."""
    graph, pending, inlined = call.graph, [call], []
    for node in pending:
        function = called_function(node)
        if function is None or not is_pure(node) or function.name in inlined:
            continue
        if not any(each.attrs.get(key) for each in (node, function) for key in _REQUESTS_TO_STAY):
            pending += splice(node, function, _frames(graph) if function.find(*ENTER) else set())
            inlined.append(function.name)
    drop_functions(graph.model, inlined)
    return pending[1:]


def _frames(graph: Graph) -> set[str]:
    return {node.attr("frame_name") for node in graph.find(*ENTER)}
