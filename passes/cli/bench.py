"""`graphpass bench`."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from passes.cli import terminal
from passes.cli.groups import comma_separated
from passes.cli.options import Comparing, Force, ModelPath, Plugins, Reading
from passes.cli.trt import Precision

if TYPE_CHECKING:
    from passes.bench.variants import Variant
    from passes.ir import Model

_GPU_PRECISIONS = (Precision.FP32, Precision.FP16)
_SPEED_COLUMNS = {
    "median ms>": ("speed", "median_ms", ",.3f"),
    "95% interval>": ("speed", "median_ms_interval", ",.3f"),
    "p99 ms>": ("speed", "p99_ms", ",.3f"),
    "items/s>": ("speed", "items_per_second", ",.1f"),
    "speed-up>": ("speed", "speedup", ".2f"),
    "calls>": ("speed", "calls", ","),
}
_COST_COLUMNS = {
    "conversion s>": ("conversion", "seconds", ".2f"),
    "its peak MB>": ("conversion", "peak_megabytes", ","),
    "load + first call s>": ("start", "seconds", ".2f"),
    "serving peak MB>": ("start", "peak_megabytes", ","),
}


def bench(
    model: ModelPath,
    reading: Reading,
    comparing: Comparing,
    pipeline: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A pipeline to time, else `default`. Repeatable.")
    ] = None,
    precision: Annotated[
        list[Precision] | None,
        Option(case_sensitive=False, help="Engines to time, else fp32 and fp16 on a GPU. Repeatable."),
    ] = None,
    expected: Annotated[
        str | None,
        Option(
            metavar="FILE.npz", help="The original's outputs from `run -o`, for a host without TensorFlow."
        ),
    ] = None,
    seconds: Annotated[float, Option(min=0, max=3600, metavar="X", help="How long each is timed.")] = 3.0,
    threads: Annotated[
        int | None, Option(min=1, max=1024, metavar="N", help="Limit TensorFlow's threads.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.json", help="Also write the JSON.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="EARLIER.json", help="Exit 1 if a row is slower than in this report.")
    ] = None,
    force: Force = False,
    plugin: Plugins = None,
) -> None:
    """Time a model beside its optimized and converted forms. One whose outputs are wrong gets no speed."""
    from passes.bench.baseline import read_baseline
    from passes.bench.contest import FAILED, WRONG, Contest
    from passes.bench.variants import ModelFile
    from passes.cli.comparing import FAILED as COMPARISON_FAILED
    from passes.cli.comparing import tolerance_of, trials_for
    from passes.cli.run import signature_key
    from passes.cli.source import check_file, read_arrays, read_source
    from passes.formats import origin_of, write_file
    from passes.ir import GraphpassError
    from passes.manager import Pipeline

    listed = {key: comma_separated(getattr(reading, key)) for key in ("inputs", "outputs", "tags")}
    asked = {**listed, "signature": reading.signature}
    file = ModelFile(model, {key: value for key, value in asked.items() if value}, plugin or ())
    file.load_plugins()
    earlier = None if baseline is None else read_baseline(baseline)
    for text in pipeline or ():
        Pipeline.parse(text).check_order()
    with terminal.progress() as progress:
        progress(f"reading {model}")
        source = read_source(model, reading)
        if any(len(ranges) > 1 for ranges in source.shapes.values()):
            raise GraphpassError("--shape: bench times one shape for each input")
        if not as_json:
            source.announce_interface()
        key, feeds = signature_key(source), source.read_feeds(comparing.feed)
        protected = origin_of(source.model).files
        outputs = None if expected is None else dict(read_arrays(expected, protected, "--expected"))
        if outputs is not None and outputs.keys() != (keys := source.model.signatures[key].outputs.keys()):
            raise GraphpassError(f"--expected {expected}: it must hold the outputs {', '.join(keys)}")
        if report is not None:
            check_file(
                report,
                [*protected, *filter(Path.is_file, map(Path, plugin or ())), *filter(None, [baseline])],
                force,
            )
        ranges = {name: each for name, each in source.shapes.items() if len(each[0]) > 1}
        at_optimum = dataclasses.replace(
            source, shapes={**source.shapes, **{name: [each[0][1:2]] for name, each in ranges.items()}}
        )
        trials = (trial for batch in trials_for(at_optimum, key, feeds, comparing.seed) for trial in batch)
        file = dataclasses.replace(file, path=origin_of(source.model).path or model)
        contest = Contest(
            file, source.model, seconds, threads, tolerance_of(comparing), ranges, progress, earlier
        )
        results = contest.run(_variants(source.model, pipeline, precision), trials, outputs)
    document = json.dumps(results, indent=2)
    if as_json:
        print(document)
    else:
        _print_results(results)
    if report is not None:
        write_file(report, document + "\n", force=force)
        (terminal.complain if as_json else terminal.say)(f"wrote {report}")
    has_regressed = results.get("baseline", {}).get("regressed")
    if has_regressed or any(row["status"] in (WRONG, FAILED) for row in results["rows"]):
        raise Exit(COMPARISON_FAILED)


def _variants(
    model: "Model", pipelines: Sequence[str] | None, precisions: Sequence[Precision] | None
) -> list["Variant"]:
    from bindings import tensorrt
    from passes.bench.contest import ORIGINAL
    from passes.bench.harness import variants_of
    from passes.bench.variants import Variant
    from passes.trt.engines.node import find_engines
    from passes.trt.runtime.queue import why_no_gpu
    from passes.verify.tolerance import ENGINE_TOLERANCES

    entries = [ORIGINAL]
    if stored := [engine.settings.precision for engine in find_engines(model)]:
        entries.append(Variant("its engines", precision=max(stored, key=ENGINE_TOLERANCES.__getitem__)))
    if precisions:
        # Without TensorRT, this says what to install before any long work.
        tensorrt.version()
    elif not (stored or pipelines) and tensorrt.is_installed() and why_no_gpu() is None:
        precisions = _GPU_PRECISIONS
    for text in pipelines or ([] if stored and not precisions else ["default"]):
        entries += variants_of(text, [each.value for each in precisions or ()])
    return list(dict.fromkeys(entries))


def _print_results(results: Mapping[str, Any]) -> None:
    from passes.ir.shape import format_shape

    def cells(row: Mapping[str, Any], columns: Mapping[str, tuple[str, str, str]]) -> list[str]:
        figures = [(row.get(part, {}).get(key), style) for part, key, style in columns.values()]
        return ["-" if figure is None else _formatted(figure, style) for figure, style in figures]

    rows, hardware = results["rows"], results["hardware"]
    inputs = [f"{key}{format_shape(shape)}" for key, shape in results["inputs"].items()]
    terminal.say(f"{terminal.abridged(inputs)}, host to host, on {hardware.get('gpu', hardware['cpu'])}\n")
    terminal.table(
        ["model", "runs on", *_SPEED_COLUMNS, "error>"],
        [
            [
                row["name"],
                row.get("runs_on", "-"),
                *cells(row, _SPEED_COLUMNS),
                f"{row['error']:.1e}" if "error" in row else "-",
            ]
            for row in rows
        ],
    )
    terminal.table(["model", *_COST_COLUMNS], [[row["name"], *cells(row, _COST_COLUMNS)] for row in rows])
    for row in rows:
        if "reason" in row:
            terminal.say(f"{row['name']}: no speed ({row['status']}): {row['reason']}")
    compared = results.get("baseline", {})
    for row in compared.get("rows", ()):
        other = "" if row["baseline"] == row["name"] else f" for {row['baseline']}"
        verdict = "REGRESSION" if row["regressed"] else "no regression"
        terminal.say(
            f"{verdict}: {row['name']}: {row['measure']} is {row['ratio']} times the baseline's{other}"
        )
    for note in (*results["notes"], *compared.get("notes", ())):
        terminal.say(f"note: {note}")


def _formatted(figure: float | list[float], style: str) -> str:
    return "-".join(format(each, style) for each in (figure if isinstance(figure, list) else [figure]))
