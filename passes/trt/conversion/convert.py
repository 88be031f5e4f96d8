"""`passes.trt.convert`, which turns its arguments into a pipeline and runs that."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, cast

from bindings import tensorrt
from passes.ir import GraphpassError, Model
from passes.manager import Hook, Pipeline, registry
from passes.manager.hooks import Progress
from passes.manager.registry import BUILT_IN
from passes.manager.syntax import format_options
from passes.ops.quantization import QUANTIZING_OPS
from passes.trt.conversion.choose_precision import SAMPLES
from passes.trt.conversion.pipeline import LATE_LOWERINGS, LOWERINGS, check_tftrt_precision
from passes.trt.conversion.report import ConversionReport
from passes.trt.conversion.store_probes import FIRST_SAMPLE
from passes.trt.engines.shape_ranges import format_scenarios, read_scenarios
from passes.trt.precision.choices import TABLE
from passes.trt.precision.histogram import METHODS
from passes.trt.precision.samples import Samples, open_samples
from passes.trt.precision.table import CalibrationTable, read_table
from passes.trt.runtime.queue import why_no_gpu
from passes.trt.segmentation.segments import PRECISIONS

Precision = Literal["fp32", "fp16", "bf16", "int8", "FP32", "FP16", "BF16", "INT8"]
TableSource = str | os.PathLike[str] | CalibrationTable


def convert(
    model: Model,
    *,
    precision: Precision = "fp32",
    shapes: Mapping[str, Sequence[Any]] | None = None,
    samples: Samples | None = None,
    calibration: str | None = None,
    percentile: float | None = None,
    table: TableSource | None = None,
    simulate: bool = False,
    min_segment_size: int = 3,
    exclude_ops: Collection[str] = (),
    exclude_nodes: Collection[str] = (),
    workspace_bytes: int | None = None,
    tf32: bool = True,
    require_full: bool = False,
    dry_run: bool = False,
    emit: str = "engines",
    pipeline: str | Pipeline = "default",
    fusions: str | Pipeline = "engine",
    target: str = "ampere",
    compile_kernels: bool = False,
    self_check: bool | None = None,
    hooks: Sequence[Hook] = (),
    progress: Callable[[str], None] = lambda message: None,
) -> ConversionReport:
    """Run `pipeline` on the model, then replace what TensorRT can compute with engines, in place.

    `shapes` lists for each input the shapes to build for: a shape gives a static engine, and
    `(min, opt, max)` one for that range. `exclude_nodes` takes shell patterns. `workspace_bytes` is shared
    among the engines. `require_full` makes any op left to TensorFlow an error. `dry_run` stops before
    building, so the model is optimized but gets no engines. `emit="tftrt"` writes TRTEngineOp nodes, whose
    engines TF-TRT builds on first use. `fusions` runs on a private copy of each segment.
    `target="turing"` builds for T4 and RTX 20 cards, on which the default plans do not run.
    `compile_kernels` needs a GPU, and stores what a server on the same kind would compile when it loads.

    `samples` is a folder of .npz files or an iterable of batches, read once. They show which layers would
    overflow 16 bits, and give INT8 its ranges by the `calibration` "max", "percentile" (the default, at
    `percentile` 99.99) or "entropy". The report's `table` can be saved, and given in their place. With
    `simulate`, the model gets no engines but rounds its products' operands to INT8 in plain TensorFlow.

    `self_check` stores a probe with each engine, against which its plans are checked when they load. It is
    taken from the first sample, or else made up. By default there is one only if there are samples.
    """
    precision, for_tftrt = cast(Precision, precision.lower()), emit == "tftrt"
    _check_request(precision, emit, simulate, samples is not None or table is not None)
    calibrate = _calibration(model, precision, samples, table, calibration, percentile)
    tensorrt.library()  # If it is missing, say so before any long work.
    if compile_kernels and (simulate or for_tftrt or dry_run):
        raise GraphpassError("there are no plans to compile kernels for in a dry run, a simulation or TF-TRT")
    if compile_kernels and (missing := why_no_gpu()) is not None:
        raise GraphpassError(f"compiling kernels needs a GPU: {missing}")
    ranges = format_scenarios(read_scenarios(model, shapes or {}))
    exclude_ops, exclude_nodes = (
        (x,) if isinstance(x, str) else tuple(x) for x in (exclude_ops, exclude_nodes)
    )
    outline = _step(
        "outline-segments",
        min_size=1 if require_full else min_segment_size,
        exclude_ops=exclude_ops,
        exclude_nodes=exclude_nodes,
        for_tftrt=for_tftrt,
        min_share=0.0 if require_full or min_segment_size == 1 else None,
    )
    if simulate:
        last = _step("simulate-int8", require_full=require_full)
    elif for_tftrt and not dry_run:
        last = _step("emit-tftrt", workspace_bytes=workspace_bytes, require_full=require_full)
    else:
        last = _step(
            "build-engines",
            shapes=ranges,
            fusions=str(fusions),
            workspace_bytes=workspace_bytes,
            tf32=tf32,
            require_full=require_full,
            dry_run=dry_run,
            target=target,
        )
    stores_probes = (samples is not None if self_check is None else self_check) and not (
        simulate or for_tftrt or dry_run
    )
    whole = Pipeline(
        *(BUILT_IN + name for name, _, is_needed in LOWERINGS if is_needed(model)),
        _step("declare-ranks", shapes=ranges) if ranges else "",
        pipeline,
        # TF-TRT has no loops, and TensorFlow runs the fused ops faster than what they are lowered to.
        "" if for_tftrt else Pipeline.built_in(LATE_LOWERINGS),
        calibrate,
        outline,
        _step("choose-precision", precision=precision, any_int8=simulate),
        last,
        _step("store-probes") if stores_probes else "",
        _step("compile-kernels") if compile_kernels else "",
    )
    try:
        return ConversionReport.of(whole.run(model, hooks=[*hooks, Progress(progress)]))
    finally:
        for key in (SAMPLES, TABLE, FIRST_SAMPLE):
            model.metadata.pop(key, None)


def _step(name: str, **options: Any) -> str:
    """A pass as text, with only the options that differ from its defaults."""
    declared = registry.find_pass(BUILT_IN + name).options
    given = {key.replace("_", "-"): value for key, value in options.items() if value is not None}
    return (
        BUILT_IN
        + name
        + format_options({key: value for key, value in given.items() if value != declared[key].default})
    )


def _refuse_first(*checks: tuple[bool, str]) -> None:
    for is_wrong, message in checks:
        if is_wrong:
            raise GraphpassError(message)


def _check_request(precision: str, emit: str, simulate: bool, calibrates: bool) -> None:
    _refuse_first(
        (
            precision not in PRECISIONS,
            f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}",
        ),
        (emit not in ("engines", "tftrt"), f"emit must be 'engines' or 'tftrt', not {emit!r}"),
    )
    if emit == "tftrt":
        check_tftrt_precision(precision)
    _refuse_first(
        (simulate and precision != "int8", f"only the precision int8 can be simulated, not {precision}"),
        (emit == "tftrt" and calibrates, "TF-TRT chooses its own precisions: it takes no samples or table"),
    )


def _calibration(
    model: Model,
    precision: str,
    samples: Samples | None,
    table: TableSource | None,
    method: str | None,
    percentile: float | None,
) -> str:
    """The text of the pass `calibrate`, if it is needed. What text cannot name goes into the model."""
    chosen, is_informed = (method or "percentile").lower(), samples is not None or table is not None
    is_trained = any(graph.find(*QUANTIZING_OPS) for graph in model.graphs) if precision == "int8" else False
    _refuse_first(
        (chosen not in METHODS, f"calibration must be one of {', '.join(METHODS)}, not {method!r}"),
        (samples is not None and table is not None, "give samples or a calibration table, not both"),
        (is_informed and precision == "fp32", "samples and tables serve fp16, bf16 and int8, not fp32"),
        (
            precision == "int8" and not is_informed and not is_trained,
            "int8 needs the ranges of the model's tensors: give samples or a calibration table",
        ),
        (samples is None and (method, percentile) != (None, None), "a calibration method needs samples"),
        (percentile is not None and chosen != "percentile", f"calibration by {chosen} takes no percentile"),
    )
    paths: dict[str, str] = {}
    for option, key, given in (("samples", SAMPLES, samples), ("table", TABLE, table)):
        if isinstance(given, str | os.PathLike):
            paths[option] = os.fspath(given)
        elif given is not None:
            model.metadata[key] = given
    # A bad path is refused before the optimizer runs.
    if samples is not None:
        open_samples(samples)
    if "table" in paths:
        read_table(paths["table"])
    if not is_informed:
        return ""
    # A table knows nodes by name, and deferring checks can rename some.
    return _step("defer-checks") + "," + _step("calibrate", **paths, method=chosen, percentile=percentile)
