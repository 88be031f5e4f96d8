"""Preparing a private copy of a segment for one profile. Only engines see what happens here."""

from passes.ir import Function, Model, ShapeAttr
from passes.ir.semantics import BARRIER
from passes.manager import Context, Pipeline
from passes.ops import infer_shapes
from passes.trt.engines.settings import KERNEL_FUSION, EngineSettings, Profile
from passes.trt.precision.markers import mark_precisions

_CLEAN_UP = "inline,repeat(fold-shapes,fold-constants,remove-identities,cse),prune"


def specialize(
    function: Function,
    profile: Profile | None,
    settings: EngineSettings | None = None,
    context: Context | None = None,
) -> Function:
    """A copy, in a model of its own, with the sizes that the profile fixes folded in and patterns fused.

    The fusions run under the `context` of a pass, if there is one.
    """
    source, scratch = function.model, Model()
    scratch.header, scratch.is_private = source.header, True
    settings = settings or EngineSettings()
    for name in source.reachable_functions([function.name]):
        original = source.functions[name]
        shapes = [value.node.attrs.get("_output_shapes", [None])[0] for value in original.arguments]
        if original is function and profile is not None:
            shapes = [
                ShapeAttr.of(a if a == b else None for a, b in zip(low, high)) for low, _, high in profile
            ]
        _copy_function(original, scratch, shapes)
    copy = scratch.functions[function.name]
    scratch.endpoints[copy.name] = []

    mark_precisions(copy, settings.fp32_nodes, dict(settings.ranges))
    Pipeline.built_in(_CLEAN_UP).run(scratch)
    fusions = Pipeline.built_in(settings.pipeline_for(profile))
    if settings.kernels_for is None and any(each.name == KERNEL_FUSION for each in fusions.definitions()):
        fusions = fusions.remove(KERNEL_FUSION)
    if context is None:
        fusions.run(scratch)
    else:
        context.run(fusions, scratch)
    for graph in scratch.graphs:
        infer_shapes(graph)
    return copy


def _copy_function(original: Function, model: Model, shapes: list[ShapeAttr | None]) -> None:
    copy = model.add_function(original.name)
    known = {
        value: copy.add_argument(value.dtype, shape, value.node.name)
        for value, shape in zip(original.arguments, shapes)
    }
    nodes = copy.copy_nodes(original.body, known).values()
    barriers = [node for node in nodes if node.op == "Reshape" and BARRIER in node.attrs]
    for node in nodes:
        # Nothing in an engine has effects, and hints for TensorFlow would only hold back inlining.
        for source in list(node.control_inputs):
            node.remove_control_input(source)
        for key in [key for key in node.attrs if key.startswith("_")]:
            node.remove_attr(key)
    for value in original.results:
        copy.add_result(known[value])
    for node in barriers:
        copy.replace(node, node.inputs[0])
