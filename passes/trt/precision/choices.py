"""Which nodes of a segment compute in another precision than FP16 or BF16, and why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bindings.tensorrt_int8 import LayerKind
from passes.ir import Node, Value
from passes.trt.conversion.report import Kept
from passes.trt.engines.settings import EngineSettings
from passes.trt.network.precision import is_in_range, lacks_layer, narrow_type
from passes.trt.network.registry import Arithmetic, converters
from passes.trt.precision.products import as_product, is_product
from passes.trt.precision.table import CalibrationTable, figure_of

# Inputs that the samples did not include may give values this many times larger.
_HEADROOM = 4


@dataclass
class Choices:
    """For one engine."""

    precision: str
    # The products that are INT8, each with the magnitude of its input that maps to 127.
    limits: dict[Node, float] = field(default_factory=dict)
    # The nodes that stay wider than was asked, each with its precision and the reason.
    kept: dict[Node, tuple[str, str]] = field(default_factory=dict)

    def give_up_int8(self, reason: str) -> None:
        self.kept.update(dict.fromkeys(self.limits, ("fp16", reason)))
        self.limits = {}

    def applied_to(self, settings: EngineSettings) -> EngineSettings:
        return replace(
            settings,
            precision="fp16" if self.precision == "int8" and not self.limits else self.precision,
            fp32_nodes=tuple(node.name for node, (precision, _) in self.kept.items() if precision == "fp32"),
            ranges=tuple((node.name, limit) for node, limit in self.limits.items()),
        )

    def described(self) -> list[Kept]:
        entries: dict[tuple[str, str], Kept] = {}
        for node, key in self.kept.items():
            entries.setdefault(key, Kept(*key, [])).nodes.append(node.name)
        return list(entries.values())


def choose(
    nodes: Sequence[Node],
    precision: str,
    table: CalibrationTable | None,
    refusal: Callable[[LayerKind], str | None],
) -> Choices:
    """`refusal` tells why a kind of layer cannot be INT8, if it cannot."""
    choices = Choices(precision)
    if table is None and precision not in ("bf16", "int8"):
        return choices
    model, members = nodes[0].graph.model, set(nodes)
    called = model.reachable_functions(name for node in nodes for name in node.callees)
    for node in (*nodes, *(node for name in called for node in model.functions.get(name, ()))):
        if table is not None and (reason := _why_wide(node, precision, table)):
            choices.kept[node] = "fp32", reason
        elif lacks_layer(node, precision):
            choices.kept[node] = "fp32", "TensorRT has no such layer in bfloat16"
        elif precision == "int8" and is_product(node):
            limit = _limit(node, table, refusal) if node in members else "it is in a loop, branch or call"
            if isinstance(limit, str):
                choices.kept[node] = "fp16", limit
            else:
                choices.limits[node] = limit
    return choices


def _why_wide(node: Node, precision: str, table: CalibrationTable) -> str | None:
    found = converters().get(node.op)
    if found is None or node.callees or found.arithmetic in (Arithmetic.NONE, Arithmetic.WIDE):
        return None
    dtype = narrow_type(precision)

    def misfits(values: Sequence[Value]) -> list[float]:
        seen = [figure_of(table.largest, value) or 0 for value in values]
        return [
            each for each in seen if not (is_in_range(each, dtype) and is_in_range(each * _HEADROOM, dtype))
        ]

    read, made = misfits(node.inputs), misfits(node.outputs)
    # Any op but a product computes in float32 already when an input is held in it.
    if not (causes := read + made if found.arithmetic is Arithmetic.PRODUCT else [] if read else made):
        return None
    return f"on the samples its values {'could overflow' if max(causes) > 1 else 'underflow'} {dtype.name}"


def _limit(
    node: Node, table: CalibrationTable | None, refusal: Callable[[LayerKind], str | None]
) -> float | str:
    """The limit of a product's input, or the reason why it cannot be INT8."""
    if (product := as_product(node)) is None:
        return "it does not multiply a tensor by constant weights"
    limit = product.trained_limit()
    if limit is None and table is not None:
        limit = figure_of(table.limits, product.input)
    if limit is None:
        return "no sample reached it, and the model does not quantize its input"
    if limit == 0:
        return "its input was always zero"
    if not np.isfinite(product.weights).all():
        return "its weights are not finite"
    return refusal(product.kind) or limit
