"""The passes that measure a model's ranges, and choose its segments' precisions."""

from typing import Literal

from passes.ir import GraphpassError, Model
from passes.manager import Context, register_pass
from passes.trt.conversion.report import ConversionSection
from passes.trt.conversion.store_probes import keeping_first
from passes.trt.precision.choices import TABLE, choose
from passes.trt.precision.samples import open_samples
from passes.trt.precision.table import CalibrationTable, check_table, read_table
from passes.trt.segmentation.segments import segments

# The key in `Model.metadata` of samples that are in memory, which pipeline text cannot name.
SAMPLES = "calibration samples"


@register_pass("calibrate", before=("outline-segments",))
def calibrate(
    model: Model,
    context: Context,
    *,
    samples: str | None = None,
    table: str | None = None,
    method: Literal["max", "percentile", "entropy"] = "percentile",
    percentile: float = 99.99,
) -> None:
    """Learn the range of each tensor, for `choose-precision`: from a folder of `samples`, or a saved `table`.

    Example: `calibrate{samples=batches,method=entropy}` runs the model on each .npz file of `batches`.
    """
    if not 0 < percentile <= 100:
        raise GraphpassError(f"the percentile must be above 0 and at most 100, not {percentile}")
    batches = model.metadata.pop(SAMPLES, None) if samples is None else samples
    found: CalibrationTable | None
    if batches is not None:
        from passes.trt.precision.measure import (
            measure,
        )  # Slow to import, and most conversions have no samples.

        found = measure(
            model, keeping_first(model, open_samples(batches)), method, percentile, context.progress
        )
    elif (found := model.metadata.get(TABLE) if table is None else read_table(table)) is not None:
        if lacking := check_table(found, model):
            context.note(
                f"the calibration table has no ranges for {len(lacking)} layers, such as {lacking[0]!r}"
            )
    else:
        raise GraphpassError("it needs the option 'samples' or 'table'")
    model.metadata[TABLE] = context.section(ConversionSection).table = found


@register_pass("choose-precision", after=("outline-segments",))
def choose_precision(
    model: Model, *, precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32", any_int8: bool = False
) -> None:
    """Give each segment that has no precision yet this one, and find the nodes that must stay wider.

    With `any-int8`, products become INT8 even if the installed TensorRT cannot build them so.

    Example: with `precision=fp16`, the Softmax of `Log(Softmax(x))` stays in float32.
    """
    choose(segments(model), precision, any_int8)
