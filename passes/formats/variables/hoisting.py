"""Turning large constants into variables, which TensorFlow loads several times faster."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterable

from passes.formats.checkpoint.coding import crc32c
from passes.ir import DType, Function, Graph, Model, Node, ShapeAttr, Tensor, Value, calls
from passes.ir.guards import guard_of
from passes.ir.library import used_functions
from passes.ir.semantics import WHILE, is_protected

# Marks the variables made here, with the version of this convention.
WEIGHT_ATTR, WEIGHT_VERSION = "_graphpass_weight", 1

# For one constant, and for all its copies together.
_MIN_BYTES, _MIN_TOTAL_BYTES = 1024, 8 * 1024
# Integers are mostly sizes and indices, which TensorFlow needs to see while it builds the graph.
_MIN_INDEX_BYTES = 1024 * 1024
_SAMPLED_ELEMENTS = 1024


def hoist(model: Model, fixed: Iterable[str], taken: Container[str]) -> dict[str, Tensor]:
    """Make one variable of the main graph for each distinct large constant; returns their values by name.

    Functions get the handles as trailing arguments, which `model.endpoints` lists. The `fixed` functions
    cannot, and keep their constants. No variable gets a checkpoint key in `taken`.
    """
    return _Hoister(model, taken).run(fixed)


def weight_key(name: str) -> str:
    """The checkpoint's key for a variable made here, in the form that TensorFlow 2 insists on."""
    return f"{name}/.ATTRIBUTES/VARIABLE_VALUE"


def _constants(graph: Graph) -> dict[Node, Tensor]:
    """The constants that could become variables, and are large enough."""
    found = {}
    for node in graph.find("Const"):
        tensor = node.output.tensor
        if tensor is None or node.is_pinned or not (tensor.dtype.is_floating or tensor.dtype.is_integer):
            continue
        is_index = tensor.dtype in (DType.INT32, DType.INT64)
        if tensor.nbytes < (_MIN_INDEX_BYTES if is_index else _MIN_BYTES) or is_protected(node):
            continue
        if node.output.constant is not None and not tensor.is_splat and not guard_of(node).frames:
            found[node] = tensor
    return found


def _fingerprint(tensor: Tensor) -> str:
    """A session shares variables by name, also between models, so the name depends on every element."""
    # SHA-256 of it all would take longer than writing it.
    sample = tensor.array.flat[:: max(tensor.size // _SAMPLED_ELEMENTS, 1)].tobytes()
    digest = hashlib.sha256(tensor.header().SerializeToString() + sample).hexdigest()
    return f"{digest[:12]}{crc32c(tensor.buffer()):08x}"


class _Hoister:
    def __init__(self, model: Model, taken: Container[str]) -> None:
        self.model, self.taken = model, taken
        self.variables: dict[Tensor, Node] = {}
        self.tensors: dict[Node, Tensor] = {}

    def run(self, fixed: Iterable[str]) -> dict[str, Tensor]:
        model = self.model
        groups = self._groups()
        fixed = self._fixed_functions(groups, set(fixed))
        functions = [model.functions[name] for name in used_functions(model) if name not in fixed]
        constants = {graph: _constants(graph) for graph in (model.graph, *functions)}
        copies = Counter(tensor for each in constants.values() for tensor in each.values())
        weights = {
            graph: {
                node: self.variables.get(tensor) or self._add_variable(tensor)
                for node, tensor in each.items()
                if tensor.nbytes * copies[tensor] >= _MIN_TOTAL_BYTES
            }
            for graph, each in constants.items()
        }
        sites = {graph: [n for n in graph if n.callees and n.callees[0] not in fixed] for graph in weights}

        # The functions of one If, Case or While share their arguments, and so one ordered set of variables.
        needs: dict[int, dict[Node, None]] = {id(group): {} for group in groups.values()}
        needed = {name: needs[id(group)] for name, group in groups.items()}
        before = -1
        while before != (total := sum(map(len, needs.values()))):
            before = total
            for function in functions:
                needed[function.name].update(dict.fromkeys(weights[function].values()))
                for site in sites[function]:
                    needed[function.name].update(needed[site.callees[0]])

        handles: dict[Graph, dict[Node, Value]] = {model.graph: {node: node.output for node in self.tensors}}
        bodies = {node.attrs["body"].name for each in sites.values() for node in each if node.op in WHILE}
        for function in functions:
            handles[function] = {node: self._add_argument(function, node) for node in needed[function.name]}
            for handle in handles[function].values() if function.name in bodies else ():
                function.add_result(handle, f"{handle.node.name}_out")
            if function.name in model.endpoints:
                model.endpoints[function.name] += [node.name for node in needed[function.name]]
        for graph, own in handles.items():
            for node, variable in weights[graph].items():
                tensor = self.tensors[variable]
                attrs = {"dtype": tensor.dtype, "_output_shapes": (ShapeAttr.of(tensor.shape),)}
                graph.rewrite(node, "ReadVariableOp", [own[variable]], attrs)
            for site in sites[graph]:
                if passed := [own[variable] for variable in needed[site.callees[0]]]:
                    calls.append_handles(site, passed)
        return {node.name: tensor for node, tensor in self.tensors.items()}

    def _groups(self) -> dict[str, list[str]]:
        """For each function, all that must keep the same arguments as it."""
        groups = {name: [name] for name in self.model.functions}
        for graph in self.model.graphs:
            for node in graph:
                names = [function.name for function in calls.called_functions(node)]
                for name in names[1:]:
                    if (other := groups[name]) is not (group := groups[names[0]]):
                        group += other
                        groups.update(dict.fromkeys(other, group))
        return groups

    def _fixed_functions(self, groups: dict[str, list[str]], fixed: set[str]) -> set[str]:
        """The functions whose arguments cannot change, and which so keep their constants."""
        model, used = self.model, set(used_functions(self.model))
        fixed.update(model.templates, (name for name in model.functions if name not in used))
        fixed.update(
            n for pair in model.header.library.gradient for n in (pair.function_name, pair.gradient_func)
        )
        fixed.update(name for name, function in model.functions.items() if calls.is_swappable(function))
        bodies, others = set[str](), set(model.endpoints)
        for graph in model.graphs:
            for node in graph:
                if not (names := node.callees):
                    continue
                functions = calls.called_functions(node)
                if not functions or guard_of(node).frames:
                    fixed.update(names)
                for function in functions:
                    (bodies if calls.is_loop_body(node, function) else others).add(function.name)
        pending = list(fixed | (bodies & others))
        fixed.update(pending)
        for name in pending:
            if name in model.functions or name in model.templates:
                fresh = {*groups.get(name, ()), *model.callees_of(name)} - fixed
                fixed |= fresh
                pending += fresh
        return fixed

    def _add_variable(self, tensor: Tensor) -> Node:
        name = f"graphpass_weights/{len(self.variables)}_{_fingerprint(tensor)}"
        while weight_key(name) in self.taken or name in self.model.graph:
            name += "_"
        attrs = {"dtype": tensor.dtype, "shape": ShapeAttr.of(tensor.shape), "shared_name": name}
        node = self.model.graph.add("VarHandleOp", (), {**attrs, WEIGHT_ATTR: WEIGHT_VERSION}, name=name)
        self.variables[tensor], self.tensors[node] = node, tensor
        return node

    def _add_argument(self, function: Function, variable: Node) -> Value:
        tensor = self.tensors[variable]
        handle = function.add_argument(DType.RESOURCE, name=f"weight_{len(function.argument_nodes)}")
        function.set_argument_handle(handle.node, tensor.dtype, ShapeAttr.of(tensor.shape))
        return handle
