"""From samples to a table, in one pass over them."""

from collections.abc import Callable, Iterable
from typing import Any

from passes.ir import Array, GraphpassError, Model, Value
from passes.trt.network.precision import largest_magnitude
from passes.trt.precision.execution import Execution
from passes.trt.precision.histogram import Histogram
from passes.trt.precision.samples import SampleReader
from passes.trt.precision.table import CalibrationTable, Figures, products_of, weight_figures


def measure(
    model: Model,
    samples: Iterable[tuple[str, Any]],
    method: str,
    percentile: float,
    progress: Callable[[str], None],
) -> CalibrationTable:
    """`samples` are labelled. Memory holds one, its live tensors, and a histogram for each product."""
    products = products_of(model)
    histograms = {product.input: Histogram() for product in products}
    largest: dict[Value, float] = {}

    def observe(value: Value, array: Array) -> None:
        largest[value] = max(largest.get(value, 0), largest_magnitude(array))
        if value in histograms:
            histograms[value].add(array)

    reader, count = SampleReader(model), 0
    with Execution(model, observe) as execution:
        for label, given in samples:
            progress(f"measuring {label}")
            execution.run(reader.read(label, given))
            count += 1
    if not count:
        raise GraphpassError("there are no samples; a generator gives its items only once")
    limits = {value: each.limit(method, percentile) for value, each in histograms.items() if value in largest}
    described = f"percentile {percentile:g}" if method == "percentile" else method
    return CalibrationTable(described, count, weight_figures(products), _by_name(limits), _by_name(largest))


def _by_name(numbers: dict[Value, float]) -> Figures:
    figures: Figures = {}
    for value, number in numbers.items():
        figures.setdefault(value.node.graph.name, {})[value.name] = number
    return figures
