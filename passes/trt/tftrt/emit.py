"""Writing segments as TRTEngineOp nodes, which a TensorFlow that has TF-TRT builds on first use."""

from passes.ir import DType, Function, FunctionRef, GraphpassError, Node, ShapeAttr
from passes.ir.copying import copy_function
from passes.ops import infer_shapes
from passes.ops.tftrt import ENGINE_OP
from passes.trt.engines.settings import EngineSettings
from passes.trt.network.registry import require

_PRECISIONS = ("fp32", "fp16")
_DEFAULT_WORKSPACE_BYTES = 1 << 30
_TYPES = (DType.BOOL, DType.INT8, DType.FLOAT16, DType.FLOAT32, DType.INT32)
# The pure ops for which TensorFlow 2.17 has a TF-TRT converter.
_OPS = """
    Abs Acos Acosh Add AddN AddV2 ArgMax ArgMin Asin Asinh Atan Atanh AvgPool AvgPool3D BatchMatMul
    BatchMatMulV2 BiasAdd Cast Ceil ClipByValue CombinedNonMaxSuppression ConcatV2 Conv2D Conv2DBackpropInput
    Conv3D Conv3DBackpropInputV2 Cos Cosh DataFormatVecPermute DepthToSpace DepthwiseConv2dNative Div Einsum
    Elu Equal Erf Exp ExpandDims FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Fill Floor FloorDiv
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 GatherV2 Greater GreaterEqual Identity IdentityN
    LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool MaxPool3D
    Maximum Mean Min Minimum Mul Neg OnesLike Pack Pad Pow Prod QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 Range RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor
    Round Rsqrt Select SelectV2 Selu Shape Sigmoid Sign Sin Sinh Slice Snapshot Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Square SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tan Tanh Tile
    TopKV2 Transpose Unpack ZerosLike
"""
_CONVERTIBLE = frozenset(_OPS.split())


def is_asked_for(emit: str, precision: str) -> bool:
    """Checks the `emit` of a conversion."""
    if emit not in ("engines", "tftrt"):
        raise GraphpassError(f"emit must be 'engines' or 'tftrt', not {emit!r}")
    if emit == "tftrt" and precision not in _PRECISIONS:
        raise GraphpassError(f"TF-TRT nodes can be written in {' or '.join(_PRECISIONS)}, not {precision}")
    return emit == "tftrt"


def require_convertible(node: Node) -> None:
    """Raises Unsupported. One op that TF-TRT lacks would send its whole segment down the native path."""
    require(node.op in _CONVERTIBLE, "TF-TRT has no converter for it")
    for value in (*node.inputs, *node.outputs):
        require(value.tensor is not None or value.dtype in _TYPES, f"TF-TRT has no {value.dtype}")


def write_tftrt_node(call: Node, settings: EngineSettings) -> str:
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
