"""The pass: from each XlaCallModule to plain TensorFlow."""

from bindings import stablehlo
from bindings.stablehlo import Block
from passes.ir import FunctionRef, Graph, GraphpassError, Model, Node, ShapeAttr
from passes.ir.library import used_functions
from passes.ir.shape import format_shape
from passes.ir.splice import splice
from passes.manager import Context, apply_rules, register_pass
from passes.ops import infer_shapes
from passes.stablehlo import ops, wrapper  # noqa: F401
from passes.stablehlo.emitter import Unsupported, require
from passes.stablehlo.raising import raising_rules
from passes.stablehlo.translate import CannotLower, Program, Scope, dtype_of
from passes.stablehlo.views import View
from passes.tpu_partition.markers import bytes_of, cluster_name, place_of

_CALL = "XlaCallModule"
# The CPU's code comes first: it is what TensorFlow runs wherever an engine cannot.
_PLATFORMS = ("CPU", "CUDA", "ROCM", "TPU")


def _used_graphs(model: Model) -> list[Graph]:
    """An export also holds its gradient, in a function that nothing calls."""
    return [
        *(model.functions[name] for name in used_functions(model) if name in model.functions),
        model.graph,
    ]


def uses_stablehlo(model: Model) -> bool:
    """Whether running the model can run an XlaCallModule."""
    return any(g.find(_CALL) for g in model.graphs) and any(g.find(_CALL) for g in _used_graphs(model))


@register_pass("lower-stablehlo")
def lower_stablehlo(model: Model, context: Context) -> None:
    """Replace the StableHLO of a JAX export by plain TensorFlow ops. Needs the extra `jax`.

    Softmax, means, pools and activations that JAX spells out become single ops again, so results can
    change by rounding. Shape assertions stay as Assert, and sharding annotations go. A call that holds an
    op with no equivalent stays as it is, and the report names that op.

    Example: an `XlaCallModule` of `jax.nn.relu(x @ w + b)` becomes `Relu(BiasAdd(MatMul(x, w), b))`.
    """
    modules: dict[str, dict[str, Block]] = {}
    for graph in _used_graphs(model):
        for call in graph.find(_CALL):
            name, artifact = call.name, call.attr("module")
            if artifact not in modules:
                modules[artifact] = _read(call)
            if reason := _lower(call, modules[artifact], context):
                context.declined("lower_call", reason)
                context.note(f"{place_of(call)} stays as it is, because of {reason}")
            else:
                context.fired("lower_call", name)


def _damaged(call: Node, reason: str) -> GraphpassError:
    return GraphpassError(f"the StableHLO module of {place_of(call)} is damaged: {reason}")


def _read(call: Node) -> dict[str, Block]:
    try:
        functions = stablehlo.read(bytes_of(call.attr("module")))
    except stablehlo.UnreadableModuleError as error:
        raise GraphpassError(
            f"the StableHLO module of {place_of(call)} is damaged, or newer than the installed jaxlib: "
            f"{error}"
        ) from None
    if "main" not in functions:
        raise _damaged(call, "it has no function 'main'")
    return functions


def _lower(call: Node, functions: dict[str, Block], context: Context) -> str | None:
    """Returns why the call stays, if it does."""
    model, platforms = call.graph.model, [each.upper() for each in call.attr("platforms")]
    if cluster_name(call):
        return "its TPU cluster: run lower-tpu first"
    infer_shapes(call.graph)
    preferred = [platforms.index(each) for each in _PLATFORMS if each in platforms] or [0]
    checks_shapes = "shape_assertions" not in call.attr("disabled_checks")
    reasons, before = [], set(model.functions)
    for index in preferred:
        program = Program(functions, call.attr("function_list"), checks_shapes)
        scope = Scope(model.add_function("stablehlo_main"), program)
        try:
            _translate(scope, call, index if len(platforms) > 1 else None)
        except (CannotLower, Unsupported) as error:
            reasons.append(str(error))
            for name in model.functions.keys() - before:
                model.remove_function(name)
            continue
        for name in [name for name in model.functions if name not in before]:
            apply_rules(model.functions[name], raising_rules(), context)
        _replace(call, scope)
        return None
    return reasons[0]


def _translate(scope: Scope, call: Node, platform: int | None) -> None:
    main = scope.program.functions["main"]
    require(not call.attr("dim_args_spec"), "dim_args_spec: JAX stopped writing that form in 2023")
    dtypes = [dtype_of(each) for each in main.arguments]
    arguments = [] if platform is None else [View.of(scope.constant(platform, dtypes[0]))]
    expected = main.arguments[len(arguments) :]
    for declared, given in ((expected, call.inputs), (main.results, call.outputs)):
        if list(map(dtype_of, declared)) != [value.dtype for value in given]:
            raise _damaged(call, "its arguments or results are not those of the node")
    for variable, value in zip(expected, call.inputs):
        sizes = ShapeAttr.of(value.shape).dims
        if sizes is not None and (
            len(sizes) != len(variable.shape)
            or any(None not in pair and pair[0] != pair[1] for pair in zip(sizes, variable.shape))
        ):
            raise _damaged(
                call, f"it takes {format_shape(variable.shape)}, and is given {format_shape(sizes)}"
            )
        arguments.append(View.of(scope.shaped(scope.argument(value), variable.shape)))
    scope.finish(scope.written_out(scope.run(main, arguments)))


def _replace(call: Node, scope: Scope) -> None:
    graph, function = call.graph, scope.function
    types = [value.dtype for value in call.outputs]
    graph.rewrite(
        call, "StatefulPartitionedCall", call.inputs, {"f": FunctionRef(function.name), "Tout": types}
    )
    splice(call, function, set())
    graph.model.remove_function(function.name)
    wrapper.separate_results(call)
    wrapper.remove_sharding(graph)
    wrapper.remove_write_backs(graph)
