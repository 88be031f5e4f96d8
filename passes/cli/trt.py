"""`graphpass trt`."""

import enum
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from passes.cli import terminal
from passes.cli.groups import comma_separated
from passes.cli.optimize import OUTPUT_HELP
from passes.cli.options import Comparing, ModelPath, Reading, Rewriting

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from passes.ir import Array, Model

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *(?:([kmgt])i?)?b?", re.IGNORECASE)


class Precision(enum.StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


class Emit(enum.StrEnum):
    ENGINES = "engines"
    TFTRT = "tftrt"


class Target(enum.StrEnum):
    AMPERE = "ampere"
    TURING = "turing"


class Method(enum.StrEnum):
    MAX = "max"
    PERCENTILE = "percentile"
    ENTROPY = "entropy"


def _byte_count(text: str) -> int:
    if (match := _SIZE.fullmatch(text.strip())) is None:
        raise BadParameter(f"{text!r} is not a size such as 512M or 4G")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


@dataclass
class Converting:
    """The flags that `trt` and `tune` share."""

    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help=OUTPUT_HELP)] = None
    precision: Annotated[Precision, Option(case_sensitive=False, help="What the engines compute in.")] = (
        Precision.FP32
    )
    samples: Annotated[
        Path | None,
        Option(metavar="DIR", help="Typical inputs as .npz files: they calibrate INT8 and show overflow."),
    ] = None
    calibration: Annotated[
        Method | None,
        Option(case_sensitive=False, help="How samples give INT8 its ranges.", show_default="percentile"),
    ] = None
    percentile: Annotated[
        float | None, Option(metavar="P", help="The share of values left unclipped.", show_default="99.99")
    ] = None
    save_table: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write what the samples showed, for --table.")
    ] = None
    table: Annotated[
        Path | None, Option(metavar="FILE.json", help="A saved calibration table, in place of --samples.")
    ] = None
    simulate: Annotated[
        bool, Option("--simulate", help="Write the INT8 model as plain TensorFlow, with no engines.")
    ] = False
    min_segment_size: Annotated[int, Option(min=1, metavar="N", help="Fewer ops get no engine.")] = 3
    exclude_ops: Annotated[list[str] | None, Option(metavar="A,B", help="Ops to leave to TensorFlow.")] = None
    exclude_nodes: Annotated[
        list[str] | None, Option(metavar="A,B", help="Nodes to leave to TensorFlow; * and ? match.")
    ] = None
    workspace: Annotated[
        int | None,
        Option(parser=_byte_count, metavar="SIZE", help="Scratch memory of all engines, as in 4G."),
    ] = None
    tf32: Annotated[bool, Option(help="Let float32 products use the GPU's 19-bit format.")] = True
    require_full: Annotated[bool, Option("--require-full", help="Fail if any op stays native.")] = False
    emit: Annotated[
        Emit, Option(help="tftrt writes TRTEngineOp nodes, for a TensorFlow that still has TF-TRT.")
    ] = Emit.ENGINES
    target: Annotated[
        Target, Option(case_sensitive=False, help="The GPUs to build for: Ampere and later, or Turing (T4).")
    ] = Target.AMPERE
    compile_kernels: Annotated[
        bool, Option("--compile-kernels", help="On a GPU: store its kernels, so that a server starts warm.")
    ] = False
    fusions: Annotated[
        str, Option(metavar="TEXT", help="The passes to run inside each engine, as in engine,my-rule.")
    ] = "engine"
    plans: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each plan as a plain file, to a new folder.")
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Report the engines, but build and save none.")] = False


def trt(
    model: ModelPath, flags: Converting, options: Rewriting, reading: Reading, comparing: Comparing
) -> None:
    """Optimize a model and replace what TensorRT can compute with engines."""
    run_conversion(model, flags, options, reading, comparing)


def run_conversion(
    model: Path,
    flags: Converting,
    options: Rewriting,
    reading: Reading,
    comparing: Comparing,
    afterwards: "Callable[[Model, Callable[[str], None]], dict[str, Any]]" = lambda model, progress: {},
) -> None:
    """`afterwards` edits the converted model before it is verified and saved, and adds to the report."""
    from passes.cli.conversion_tables import print_conversion, print_verdict
    from passes.cli.rewriting import RewriteCommand, print_passes
    from passes.ir import GraphpassError
    from passes.manager.plugins import load_installed_plugins
    from passes.trt import convert
    from passes.trt.engines import plan_files

    output, plans, dry_run, emit = flags.output, flags.plans, flags.dry_run, flags.emit
    samples, table, save_table = flags.samples, flags.table, flags.save_table
    if output is None and not dry_run:
        raise GraphpassError("say where the model goes with -o OUT, or ask for --dry-run")
    if plans is not None and (dry_run or flags.simulate or emit is Emit.TFTRT):
        raise GraphpassError("--plans cannot go with --dry-run, --simulate or --emit tftrt, which build none")
    with terminal.progress() as progress:
        load_installed_plugins()
        command = RewriteCommand(model, None if dry_run else output, reading, options, comparing, progress)
        if plans is not None:
            plan_files.check_folder(command.model, plans, options.force, beside=[output, options.report])
        if save_table is not None and samples is None:
            raise GraphpassError("--save-table needs --samples")
        written = [None if dry_run else output, options.report, plans]
        _check_calibration_files(command.model, samples or table, save_table, written, options.force)
        is_narrow = flags.precision in (Precision.FP16, Precision.BF16) and emit is Emit.ENGINES
        fed = _as_samples(command.model, command.feeds) if is_narrow and not (samples or table) else None
        command.prepare(fix_shapes=False)
        shapes = {
            name: [each if len(each) > 1 else each[0] for each in ranges]
            for name, ranges in command.source.shapes.items()
        }
        report = convert(
            command.model,
            precision=flags.precision.value,
            shapes=shapes,
            samples=samples or fed,
            calibration=flags.calibration and flags.calibration.value,
            percentile=flags.percentile,
            table=table,
            simulate=flags.simulate,
            min_segment_size=flags.min_segment_size,
            exclude_ops=comma_separated(flags.exclude_ops) or (),
            exclude_nodes=comma_separated(flags.exclude_nodes) or (),
            workspace_bytes=flags.workspace,
            tf32=flags.tf32,
            require_full=flags.require_full,
            dry_run=dry_run,
            emit=emit.value,
            pipeline=command.pipeline,
            fusions=flags.fusions,
            compile_kernels=flags.compile_kernels,
            target=flags.target.value,
            hooks=command.hooks,
            progress=progress,
        )
        print_passes(report.pipeline)
        print_conversion(report, "simulated" if flags.simulate else "dry run" if dry_run else None)
        if plans is not None:
            plan_files.require_plans(command.model)
        command.finish(report.pipeline, report.to_json() | afterwards(command.model, progress))
        if plans is not None:
            plan_files.save_plans(command.model, plans, force=options.force)
            terminal.say(f"wrote {plans}")
        if save_table is not None and report.table is not None:
            report.table.save(save_table, force=options.force)
            terminal.say(f"wrote {save_table}")
        print_verdict(report)


def _as_samples(model: "Model", feeds: "Mapping[str, Array]") -> "list[Mapping[str, Array]] | None":
    """`--feed` shows overflow as samples do, if it has every input of a signature."""
    from passes.trt.conversion.choose_precision import SAMPLES

    if not feeds:
        return None
    sides = (
        {model.graph.value(name).name for name in each.inputs.values()} for each in model.signatures.values()
    )
    if not any(inputs <= feeds.keys() for inputs in sides):
        terminal.say("note: --feed lacks some inputs, so it cannot show which layers overflow 16 bits")
        return None
    # Also for the copy on which --verify repeats the pipeline.
    model.metadata[SAMPLES] = [feeds]
    return [feeds]


def _check_calibration_files(
    model: "Model", source: Path | None, table: Path | None, written: list[Path | None], force: bool
) -> None:
    """Samples and a table are inputs like the model, and a table to be saved is an output like the report."""
    from passes import formats
    from passes.cli.source import check_file
    from passes.ir import GraphpassError

    # A folder of samples may also hold outputs, so only its files count as inputs.
    inputs = [] if source is None else [*source.glob("*.npz")] if source.is_dir() else [source]
    for path in filter(None, written):
        formats.check_output(path, inputs, force=True)
        if table is not None and table.resolve().is_relative_to(path.resolve()):
            raise GraphpassError(f"--save-table {table}: another output goes there")
    if table is not None:
        check_file(table, [*formats.origin_of(model).files, *inputs], force)
