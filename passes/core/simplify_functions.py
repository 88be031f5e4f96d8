"""Trim what functions take and give, and move constants into them."""

from passes.core._call_sites import CallSites, arguments_of, may_skip_effects, private_call_sites
from passes.core.prune import prune_graph, with_predecessors
from passes.ir import Function, Model, Node, Tensor, Value
from passes.ir.guards import guard_of
from passes.ir.library import nodes_that_must_run
from passes.ir.semantics import has_effects_behind_results, is_protected
from passes.manager import Context, register_pass

# A larger constant moves into a function only if the file does not come to hold it twice.
_COPIED_BYTES = 1024


@register_pass("simplify-functions")
def simplify_functions(model: Model, context: Context) -> None:
    """Move constant arguments into functions, and delete unused arguments, results and loop variables.

    It covers calls, If, Case and While. A constant moves if every caller passes it and, in a loop, the
    body leaves it unchanged. Functions that are known outside the graph, such as a SavedModel's
    endpoints, or that belong to an engine or a TPU cluster, keep their interface.

    Example: the frozen weights that a While hands from step to step of an LSTM become constants of its body.
    """
    skips_effects = may_skip_effects(model)
    for sites in private_call_sites(model):
        # Trimming an enclosing function may have pruned some of the nodes.
        sites.nodes = [node for node in sites.nodes if not node.is_removed]
        if not sites.nodes:
            continue
        name = sites.nodes[0].name
        for _ in range(_move_constants(sites)):
            context.fired("constant_argument", name)
        if any(map(skips_effects, sites.nodes)):
            # A dropped operand leaves a control edge, which TensorFlow would not prune.
            continue
        if any(node.is_pinned for node in sites.nodes):
            results: set[int] = set()
        elif sites.is_loop:
            _read_invariants_before_the_loop(sites)
            results = _unused_loop_variables(sites)
        else:
            results = _unused_outputs(sites)
        if results:
            sites.remove_results(results)
            context.fired("unused_result", name)
        if not sites.is_loop and (arguments := _unused_arguments(sites)):
            sites.remove_arguments(arguments)
            context.fired("unused_argument", name)


def _move_constants(sites: CallSites) -> int:
    moved = 0
    body = sites.functions[0]
    for position, values in enumerate(zip(*map(arguments_of, sites.nodes))):
        tensor = values[0].tensor
        if tensor is None or any(value.tensor != tensor or is_protected(value.node) for value in values):
            continue
        if (
            sites.is_loop
            and body.result_nodes[position].inputs[0] is not body.argument_nodes[position].output
        ):
            continue
        reads = [found for function in sites.functions if (found := _reads(sites, function, position))]
        if not reads or (tensor.nbytes > _COPIED_BYTES and _would_be_copied(values, len(reads), sites)):
            continue
        for found in reads:
            _read_constant(found, tensor, values[0].node.name)
        moved += 1
    return moved


def _reads(sites: CallSites, function: Function, position: int) -> list[tuple[Node, int]]:
    """Who reads an argument, other than to pass it on to the next iteration."""
    is_body = sites.is_loop and function is sites.functions[0]
    passing_on = function.result_nodes[position] if is_body else None
    return [use for use in function.argument_nodes[position].output.uses if use[0] is not passing_on]


def _would_be_copied(values: tuple[Value, ...], readers: int, sites: CallSites) -> bool:
    # A SavedModel's checkpoint holds each weight once, however many functions read it.
    if sites.nodes[0].graph.model.endpoints:
        return False
    return readers > 1 or any(value.is_output or len(value.uses) > len(sites.nodes) for value in values)


def _read_constant(reads: list[tuple[Node, int]], tensor: Tensor, name: str) -> None:
    function = reads[0][0].graph
    constant = function.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}, name=name)
    for user, position in reads:
        user.set_input(position, constant.output)


def _read_invariants_before_the_loop(sites: CallSites) -> None:
    """A variable that the body leaves alone comes out as it went in."""
    body = sites.functions[0]
    unchanged = [index for index, (a, b) in enumerate(zip(body.arguments, body.results)) if a is b]
    for loop in sites.nodes:
        # Otherwise the readers rely on coming after the loop.
        if not guard_of(loop).matters:
            for position in unchanged:
                for user, index in list(loop.outputs[position].uses):
                    user.set_input(index, loop.inputs[position])


def _unused_outputs(sites: CallSites) -> set[int]:
    sides = zip(*(node.outputs for node in sites.nodes))
    unused = {values[0].index for values in sides if not any(value.is_used for value in values)}
    if unused and any(node.control_users and has_effects_behind_results(node) for node in sites.nodes):
        # Whoever waits for the node may rely on a result to order an effect.
        functions = sites.functions[:1] if sites.is_loop else sites.functions
        return {at for at in unused if not any(guard_of(each.result_nodes[at]).effects for each in functions)}
    return unused


def _unused_arguments(sites: CallSites) -> set[int]:
    sides = zip(*(function.argument_nodes for function in sites.functions))
    return {position for position, nodes in enumerate(sides) if not any(node.is_used for node in nodes)}


def _unused_loop_variables(sites: CallSites) -> set[int]:
    """Those that reach no used output, no effect and not the condition, in any number of iterations."""
    body, condition = sites.functions
    unused = {index for index in _unused_outputs(sites) if not condition.argument_nodes[index].is_used}
    if not unused:
        return unused
    prune_graph(body)
    position_of = {node: position for position, node in enumerate(body.argument_nodes)}
    needed: set[Node] = set()
    roots = [node for position, node in enumerate(body.result_nodes) if position not in unused]
    roots += nodes_that_must_run(body)
    while roots:
        reached = [position_of[node] for node in with_predecessors(roots, needed) if node in position_of]
        roots = [body.result_nodes[position] for position in reached if position in unused]
        unused.difference_update(reached)
    return unused
