"""Putting stored values in the place of variables and captured constants, wherever they are passed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from passes.formats.variables.uses import ASSIGNING, FORWARDING, READING
from passes.ir import DType, Function, Graph, GraphpassError, Model, Node, Tensor, Value, calls
from passes.ir.copying import copy_function
from passes.ir.guards import guard_of
from passes.ir.semantics import CALL, WHILE

# Functions that call each other with ever different variables could multiply without end.
_MAX_COPIES = 10_000


@dataclass
class _Variant:
    """A specialization of a function, with these arguments replaced by constants."""

    tensors: dict[int, Tensor]
    is_loop_body: bool
    callers: list[Node] = field(default_factory=list)


def bind(model: Model, values: Mapping[str, Tensor]) -> None:
    """Give the named nodes of the main graph their values: variables that are only read, or constants.

    The functions that received them, endpoints too, lose those arguments and hold constants instead.
    A function that is called with different ones is copied.
    """
    _Binder(model).run(values)


class _Binder:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.variants: dict[str, dict[object, _Variant]] = defaultdict(dict)

    def run(self, values: Mapping[str, Tensor]) -> None:
        model, graph = self.model, self.model.graph
        callers_first = model.reachable_functions(model.functions)[::-1]
        limit = len(model.functions) + _MAX_COPIES
        for name, captures in model.endpoints.items():
            start = len(model.functions[name].argument_nodes) - len(captures)
            self._request(name, {at: values[n] for at, n in enumerate(captures, start) if n and n in values})
            captures[:] = [each for each in captures if each not in values]
        self._bind_graph(graph, {graph.node(name).output: tensor for name, tensor in values.items()})
        for name in filter(model.functions.__contains__, callers_first):
            function = model.functions[name]
            variants = list(self.variants.pop(name, {}).values()) or [_Variant({}, False)]
            if name not in model.endpoints:
                # The unspecialized variant keeps the function's name.
                variants.sort(key=lambda variant: bool(variant.tensors))
            if len(model.functions) + len(variants) > limit:
                raise GraphpassError(f"function {name!r} is called with too many different variables")
            copies = [function, *(copy_function(function, model) for _ in variants[1:])]
            for variant, copy in zip(variants, copies):
                for caller in variant.callers if copy is not function else ():
                    calls.redirect(caller, name, copy.name)
                self._bind_function(copy, variant)

    def _request(self, name: str, tensors: dict[int, Tensor], caller: Node | None = None) -> None:
        function = self.model.functions.get(name)
        is_body = bool(tensors and caller and function and calls.is_loop_body(caller, function))
        key = (is_body, *sorted((position, id(tensor)) for position, tensor in tensors.items()))
        variant = self.variants[name].setdefault(key, _Variant(tensors, is_body))
        variant.callers += [caller] if caller else []

    def _bind_function(self, function: Function, variant: _Variant) -> None:
        positions = sorted(variant.tensors, reverse=True)
        for position in positions if variant.is_loop_body else ():
            function.remove_result(position)
        arguments = function.arguments
        self._bind_graph(function, {arguments[at]: variant.tensors[at] for at in reversed(positions)})
        for position in positions:
            function.remove_argument(position)
        for key in calls.INTERFACE_ATTRS if positions else ():
            function.attrs.pop(key, None)

    def _bind_graph(self, graph: Graph, roots: dict[Value, Tensor]) -> None:
        passed: dict[Node, dict[int, Tensor]] = defaultdict(dict)
        holders = [_substitute(root, tensor, passed) for root, tensor in roots.items()]
        for node in graph:
            tensors = passed.get(node, {})
            for name in node.callees:
                offset = calls.first_argument(node)
                self._request(name, {at - offset: tensor for at, tensor in tensors.items()}, node)
        for node, tensors in passed.items():
            sources = [node.inputs[position] for position in tensors]
            for value in sources:
                if guard_of(value.node).matters:
                    node.add_control_input(graph.anchor(value))
            calls.drop_inputs(node, tensors)
            holders += [value.node for value in sources]
        graph.remove_if_unused(holders)


def _substitute(root: Value, tensor: Tensor, passed: dict[Node, dict[int, Tensor]]) -> Node:
    """Make all that uses `root` use a Const, which is returned. Notes the calls that it is passed to."""
    graph, node = root.node.graph, root.node
    is_variable = root.dtype is DType.RESOURCE or root.is_ref
    if isinstance(graph, Function):
        holder = graph.add("Const", (), _constant(tensor), name=f"{node.name}/value")
        _move_uses(root, holder.output)
        for user in list(node.control_users):
            user.remove_control_input(node)
    else:
        holder = node
    is_handle, aliases = root.dtype is DType.RESOURCE, [holder.output]
    if is_variable and holder is node:
        graph.rewrite(node, "Const", (), _constant(tensor))
    readers: list[Node] = []
    for value in aliases:
        for user, position in list(value.uses):
            if is_variable and position == 0 and (user.op in READING or user.op in ASSIGNING):
                readers.append(user)
            elif is_variable and position == 0 and user.op in FORWARDING:
                if is_handle or user.op != FORWARDING[user.op]:
                    attrs = {key: item for key, item in user.attrs.items() if key != "T" and key[0] != "_"}
                    graph.rewrite(user, FORWARDING[user.op], user.inputs, attrs)
                    aliases += user.outputs
            elif is_handle or (not is_variable and _can_take_constants(user)):
                passed[user][position] = tensor
                if user.op in WHILE and user.outputs[position].uses:
                    after = graph.add("Identity", [value], name=f"{user.name}/value", control_inputs=[user])
                    _move_uses(user.outputs[position], after.output)
                    aliases.append(after.output)
    for reader in readers:
        make_pure(reader)
    return _skip_plain_reads(holder, readers)


def _can_take_constants(node: Node) -> bool:
    return node.op in CALL and any(not calls.is_swappable(each) for each in calls.called_functions(node))


def _skip_plain_reads(holder: Node, readers: list[Node]) -> Node:
    """In a function the Const takes the name of its first read, so a weight keeps its name when reloaded."""
    graph, name = holder.graph, ""
    for reader in readers:
        if reader.op != "Identity" or reader.inputs[0].node is not holder or holder.control_inputs:
            continue
        if reader.control_inputs and len(holder.output.uses) == 1 and not holder.is_pinned:
            graph.rewrite(reader, "Const", (), holder.attrs)
        elif not reader.control_inputs and not reader.is_pinned:
            _move_uses(reader.output, holder.output)
            for user in list(reader.control_users):
                user.remove_control_input(reader)
            if not name:
                name = reader.name
                holder.set_device(reader.device)
            graph.remove(reader)
    if name and isinstance(graph, Function):
        graph.rename(holder, name)
    return holder


def make_pure(reader: Node) -> None:
    """Rewrite a reader of a variable, or an assignment that changes nothing, for a plain value."""
    graph, inputs, op = reader.graph, list(reader.inputs), reader.op
    if op in ("ReadVariableOp", "Assign"):
        graph.rewrite(reader, "Identity", inputs[:1])
        graph.remove_if_unused(value.node for value in inputs[1:])
    elif op == "ResourceGatherNd":
        graph.rewrite(reader, "GatherNd", inputs, {"Tindices": reader.attr("Tindices")})
    elif op == "VariableShape":
        graph.rewrite(reader, "Shape", inputs, {"out_type": reader.attr("out_type")})
    elif op == "ResourceGather":
        batch_dims = reader.attr("batch_dims")
        axis = graph.add("Const", (), _constant(Tensor.of(batch_dims)), name=f"{reader.name}/axis")
        if guard_of(reader).frames:
            axis.add_control_input(graph.anchor(inputs[1]))
        attrs = {"batch_dims": batch_dims, "Tindices": reader.attr("Tindices")}
        graph.rewrite(reader, "GatherV2", [*inputs, axis.output], attrs)
    else:
        if guard_of(inputs[0].node).matters:
            reader.add_control_input(graph.anchor(inputs[0]))
        if op in ("DisableCopyOnRead", "AssignVariableOp"):
            graph.rewrite(reader, "NoOp", ())
            graph.remove_if_unused(value.node for value in inputs[1:])
        else:
            graph.rewrite(reader, "Const", (), _constant(Tensor.of(True)))


def _constant(tensor: Tensor) -> dict[str, object]:
    return {"value": tensor, "dtype": tensor.dtype}


def _move_uses(old: Value, new: Value) -> None:
    for user, position in list(old.uses):
        user.set_input(position, new)
