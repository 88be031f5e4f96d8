"""Which nodes of a segment compute in another precision than FP16 or BF16, and why."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from bindings import tensorrt_int8
from bindings.tensorrt_int8 import LayerKind
from passes.ir import Node, Value
from passes.ops import infer_shapes
from passes.trt.network.precision import is_in_range, lacks_layer, narrow_type
from passes.trt.network.registry import Arithmetic, converters
from passes.trt.precision.analysis import sensitive_nodes
from passes.trt.precision.products import as_product, is_product
from passes.trt.precision.table import CalibrationTable, Figures
from passes.trt.segmentation.segments import Segment, original_name

# The key of the calibration table in `Model.metadata`.
TABLE = "calibration table"

Lookup = Callable[[Value], float | None]

# Inputs that the samples did not include may give values this many times larger.
_HEADROOM = 4


@dataclass
class Choices:
    """For one segment, by the names of its nodes."""

    precision: str
    # The products that are INT8, each with the magnitude of its input that maps to 127.
    limits: dict[str, float] = field(default_factory=dict)
    # The nodes that stay wider than was asked, each with its precision and the reason.
    kept: dict[str, tuple[str, str]] = field(default_factory=dict)

    def give_up_int8(self, reason: str) -> None:
        self.kept.update(dict.fromkeys(self.limits, ("fp16", reason)))
        self.limits = {}


def choose(segments: Sequence[Segment], precision: str = "fp32", any_int8: bool = False) -> None:
    """Store its choices in each segment that has none. A segment's own precision comes first.

    With `any_int8`, layers become INT8 whether or not the installed TensorRT can build them.
    """
    refusal = (lambda kind: None) if any_int8 else tensorrt_int8.refusal
    open_ = {each: each.precision or precision for each in segments if "kept" not in each.stored}
    is_narrow = any(each != "fp32" for each in open_.values())
    sensitive = sensitive_nodes(segments[0].function.model) if is_narrow else {}
    for segment, own in open_.items():
        segment.store(asdict(_choose(segment, own, sensitive, refusal)))


def choices_of(segment: Segment) -> Choices:
    stored = segment.stored
    kept = {name: (wider, reason) for name, (wider, reason) in stored["kept"].items()}
    return Choices(stored["precision"], stored["limits"], kept)


def _choose(
    segment: Segment,
    precision: str,
    sensitive: Mapping[Node, str],
    refusal: Callable[[LayerKind], str | None],
) -> Choices:
    choices, function = Choices(precision), segment.function
    model = function.model
    table: CalibrationTable | None = model.metadata.get(TABLE)
    if precision == "fp32":
        return choices
    largest, limits = (
        _lookup(segment, figures) for figures in ((table.largest, table.limits) if table else ({}, {}))
    )
    for name in reversed(model.reachable_functions([function.name])):
        infer_shapes(body := model.functions[name])
        for node in body.sorted_nodes():
            # Samples tell INT8 the range of a product's input.
            is_quantized = precision == "int8" and is_product(node)
            if reason := (table and _why_wide(node, precision, largest)) or (
                not is_quantized and sensitive.get(node)
            ):
                choices.kept[node.name] = "fp32", reason
            elif lacks_layer(node, precision):
                choices.kept[node.name] = "fp32", "TensorRT has no such layer in bfloat16"
            elif is_quantized:
                limit = (
                    _limit(node, limits, refusal) if body is function else "it is in a loop, branch or call"
                )
                if isinstance(limit, str):
                    choices.kept[node.name] = "fp16", limit
                else:
                    choices.limits[node.name] = limit
    return choices


def _lookup(segment: Segment, figures: Figures) -> Lookup:
    """A table has the names from before outlining."""
    function, call = segment.function, segment.call
    outside = dict(zip(function.arguments, call.inputs))

    def figure_of(value: Value) -> float | None:
        graph = call.graph if value.node.graph is function else value.node.graph
        return figures.get(graph.name, {}).get(original_name(outside.get(value, value)))

    return figure_of


def _why_wide(node: Node, precision: str, largest: Lookup) -> str | None:
    found = converters().get(node.op)
    if found is None or node.callees or found.arithmetic in (Arithmetic.NONE, Arithmetic.WIDE):
        return None
    dtype = narrow_type(precision)

    def misfits(values: Sequence[Value]) -> list[float]:
        seen = [largest(value) or 0 for value in values]
        return [
            each for each in seen if not (is_in_range(each, dtype) and is_in_range(each * _HEADROOM, dtype))
        ]

    read, made = misfits(node.inputs), misfits(node.outputs)
    # Any op but a product computes in float32 already when an input is held in it.
    if not (causes := read + made if found.arithmetic is Arithmetic.PRODUCT else [] if read else made):
        return None
    return f"on the samples its values {'could overflow' if max(causes) > 1 else 'underflow'} {dtype.name}"


def _limit(node: Node, limits: Lookup, refusal: Callable[[LayerKind], str | None]) -> float | str:
    """The limit of a product's input, or the reason why it cannot be INT8."""
    if (product := as_product(node)) is None:
        return "it does not multiply a tensor by constant weights"
    limit = product.trained_limit()
    if limit is None:
        limit = limits(product.input)
    if limit is None:
        return "no sample reached it, and the model does not quantize its input"
    if limit == 0:
        return "its input was always zero"
    if not np.isfinite(product.weights).all():
        return "its weights are not finite"
    return refusal(product.kind) or limit
