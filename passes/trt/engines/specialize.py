"""Preparing a private copy of a segment for one profile. Only engines see what happens here."""

from collections.abc import Iterable

from passes.ir import Function, Model, ShapeAttr
from passes.manager import Context, PassRecord, Pipeline, Rule, apply_rules
from passes.ops import infer_shapes
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.fusions import FUSIONS
from passes.trt.precision.markers import mark_precisions

_CLEAN_UP = "inline,repeat(fold-shapes,fold-constants,remove-identities,cse),prune"


def specialize(
    function: Function,
    profile: Profile | None,
    fusions: Iterable[Iterable[Rule]] = FUSIONS,
    settings: EngineSettings | None = None,
) -> Function:
    """A copy, in a model of its own, with the sizes that the profile fixes folded in and patterns fused.

    The rounds of `fusions` run in order. `settings` may give single nodes a precision of their own.
    """
    source, scratch = function.model, Model()
    scratch.header = source.header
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

    if settings is not None:
        mark_precisions(copy, settings)
    Pipeline.parse(_CLEAN_UP).run(scratch)
    for rules in fusions:
        apply_rules(scratch, rules, Context(scratch, PassRecord("fuse", 0)))
    for graph in scratch.graphs:
        infer_shapes(graph)
    return copy


def _copy_function(original: Function, model: Model, shapes: list[ShapeAttr | None]) -> None:
    copy = model.add_function(original.name)
    known = {
        value: copy.add_argument(value.dtype, shape, value.node.name)
        for value, shape in zip(original.arguments, shapes)
    }
    for node in copy.copy_nodes(original.body, known).values():
        # Nothing in an engine has effects, and hints for TensorFlow would only hold back inlining.
        for source in list(node.control_inputs):
            node.remove_control_input(source)
        for key in [key for key in node.attrs if key.startswith("_")]:
            node.remove_attr(key)
    for value in original.results:
        copy.add_result(known[value])
