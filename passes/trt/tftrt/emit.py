"""Writing segments as TRTEngineOp nodes, which a TensorFlow that has TF-TRT builds on first use."""

from passes.ir import Function, FunctionRef, Model, Node, ShapeAttr
from passes.ir.copying import copy_function
from passes.ir.shape import static
from passes.manager import Context, register_pass
from passes.ops import infer_shapes
from passes.ops.tftrt import ENGINE_OP
from passes.trt.conversion.build_engines import BuildEngines
from passes.trt.conversion.pipeline import check_tftrt_precision
from passes.trt.conversion.report import ConversionSection
from passes.trt.engines.settings import EngineSettings
from passes.trt.segmentation.segments import segments

_DEFAULT_WORKSPACE_BYTES = 1 << 30


@register_pass("emit-tftrt", after=("outline-segments", "choose-precision"))
def emit_tftrt(
    model: Model, context: Context, *, workspace_bytes: int | None = None, require_full: bool = False
) -> None:
    """Write each segment as a TRTEngineOp, in place of `build-engines`.

    It follows `outline-segments{for-tftrt=true}`. The segments share `workspace-bytes` evenly.

    Example: a segment in FP16 becomes `TRTEngineOp(x, segment_func=..., precision_mode="FP16")`.
    """
    for segment in segments(model):
        check_tftrt_precision(segment.precision or "fp32")
    builder = BuildEngines(workspace_bytes=workspace_bytes, require_full=require_full)
    converted = builder.convert_segments(model, context, builds=False)
    if any(static(value.shape) is None for engine in converted for value in engine.segment.call.inputs):
        context.note(
            "a TRTEngineOp cannot hold a range of shapes: TF-TRT builds for the first shape that it meets, "
            "and runs any other natively. Fix the shape with `graphpass optimize --shape`, or call it first "
            "with the shape that matters"
        )
    for engine, report in zip(converted, context.section(ConversionSection).engines):
        report.name, report.shapes = _write_node(engine.segment.call, engine.settings), ["built on first use"]


def _write_node(call: Node, settings: EngineSettings) -> str:
    """Turn the call of a segment into a TRTEngineOp, and return its name."""
    graph, model = call.graph, call.graph.model
    segment = model.functions[call.attr("f").name]
    # The digest stays in the name, by which all the models of a process find their engines in one table.
    number, digest = segment.name.split("_")[-2:]
    name = graph.unique_name(f"{ENGINE_OP}_{number}_{digest}")
    function = _as_native_segment(segment, f"{name}_native_segment")
    infer_shapes(function)
    attrs = {
        "InT": [value.dtype for value in function.arguments],
        "OutT": [value.dtype for value in function.results],
        "input_shapes": [ShapeAttr.of(value.shape) for value in function.arguments],
        "output_shapes": [ShapeAttr.of(value.shape) for value in function.results],
        "segment_func": FunctionRef(function.name),
        "serialized_segment": b"",
        "static_engine": False,
        "precision_mode": settings.precision.upper().encode(),
        "use_calibration": False,
        "workspace_size_bytes": settings.workspace_bytes or _DEFAULT_WORKSPACE_BYTES,
        # A segment may change its first axis, which an implicit batch would forbid.
        "_use_implicit_batch": False,
        "max_batch_size": -1,
        "profile_strategy": b"Range",
        "_allow_build_at_runtime": True,
    }
    graph.rewrite(call, ENGINE_OP, call.inputs, attrs, [value.dtype for value in call.outputs])
    graph.rename(call, name)
    for value in call.outputs if isinstance(graph, Function) else ():
        value.port = f"out_tensor:{value.index}"
    return name


def _as_native_segment(segment: Function, name: str) -> Function:
    """Takes its place in the library. TF-TRT knows inputs and outputs by their names alone."""
    model = segment.model
    model.remove_function(segment.name)
    segment.name = name
    function = copy_function(segment, model)
    function.attrs.clear()
    for position, argument in enumerate(function.argument_nodes):
        function.rename(argument, f"tensorrtinputph_{position}")
    for position, result in enumerate(function.result_nodes):
        result.set_attr("name", f"tensorrtoutputph_{position}")
    return function
