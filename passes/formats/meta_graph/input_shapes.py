"""Declaring and checking the input shapes that a pass has fixed in a TensorFlow 2 model's functions.

A loaded signature runs on inputs of any shape, whatever it declares. So the written function also checks
each such argument with an EnsureShape. Reading removes those again, and passes never see them.
"""

from collections.abc import Iterator

from passes.formats.meta_graph.signatures import narrow_shape
from passes.ir import Function, Model, Node
from passes.ir.schema import Proto

# Marks an argument of an endpoint whose shape is narrower than the one that it was traced with.
# The prefix `_graphpass_` would make passes take the argument for an engine.
FIXED_SHAPE_ATTR = "_shape_fixed_by_graphpass"


def declare_shapes(model: Model, object_graph: Proto) -> None:
    """Write the fixed shapes into the object graph, and add their checks to the functions."""
    for argument in _fixed_arguments(model):
        function, (shape,) = model.functions[argument.graph.name], argument.attrs["_output_shapes"]
        position = function.argument_nodes.index(argument)
        for specs in _signatures(object_graph, function):
            if position < len(specs) and (spec := specs[position]) is not None:
                narrow_shape(spec.shape, shape.dims)
        uses, attrs = list(argument.output.uses), {"shape": shape, FIXED_SHAPE_ATTR: True}
        check = function.add("EnsureShape", [argument.output], attrs, name=f"{argument.name}/ensure_shape")
        for user, index in uses:
            user.set_input(index, check.output)
        # Once the shape is folded, some results may not depend on the argument any more.
        function.control_ret.add_control_input(check)


def remove_shape_checks(model: Model) -> None:
    for argument in _fixed_arguments(model):
        for check in [user for user in argument.output.users if FIXED_SHAPE_ATTR in user.attrs]:
            for user, index in list(check.output.uses):
                user.set_input(index, argument.output)
            for user in list(check.control_users):
                user.remove_control_input(check)
            check.graph.remove(check)


def _fixed_arguments(model: Model) -> list[Node]:
    arguments = (node for name in model.endpoints for node in model.functions[name].argument_nodes)
    return [node for node in arguments if FIXED_SHAPE_ATTR in node.attrs and "_output_shapes" in node.attrs]


def _signatures(object_graph: Proto, function: Function) -> Iterator[list[Proto | None]]:
    """The specs of a concrete function's arguments, and the `input_signature` of its tf.function."""
    concrete, name = object_graph.concrete_functions[function.name], function.name
    specs = list(_flatten(concrete.canonicalized_input_signature))
    # Old files do not count the parts of a composite tensor, so that the positions are unknown.
    if len(specs) + len(concrete.bound_inputs) != len(function.argument_nodes):
        return
    yield specs
    for node in object_graph.nodes:
        if name in node.function.concrete_functions:
            yield list(_flatten(node.function.function_spec.input_signature))
        elif name == node.bare_concrete_function.concrete_function_name:
            yield list(_flatten(node.bare_concrete_function.function_spec.input_signature))


def _flatten(structure: Proto) -> Iterator[Proto | None]:
    """The TensorSpec of each tensor in `tf.nest`'s order; None for the parts of a composite tensor."""
    kind = structure.WhichOneof("kind")
    value = getattr(structure, kind or "none_value")
    items = []
    if kind in ("tensor_spec_value", "bounded_tensor_spec_value"):
        yield value
    elif kind == "type_spec_value":
        yield from [None] * value.num_flat_components
    elif kind in ("list_value", "tuple_value"):
        items = value.values
    elif kind == "named_tuple_value":
        items = [pair.value for pair in value.values]
    elif kind == "dict_value":
        items = [value.fields[key] for key in sorted(value.fields)]
    for item in items:
        yield from _flatten(item)
