"""`graphpass trt`."""

import enum
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from passes.cli import terminal
from passes.cli.groups import comma_separated
from passes.cli.optimize import OUTPUT_HELP
from passes.cli.options import Comparing, ModelPath, Reading, Rewriting

if TYPE_CHECKING:
    from passes.trt.report import ConversionReport

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *(?:([kmgt])i?)?b?", re.IGNORECASE)
_MAX_ROWS = 25


class Precision(enum.StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


def _byte_count(text: str) -> int:
    if (match := _SIZE.fullmatch(text.strip())) is None:
        raise BadParameter(f"{text!r} is not a size such as 512M or 4G")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def trt(
    model: ModelPath,
    options: Rewriting,
    reading: Reading,
    comparing: Comparing,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help=OUTPUT_HELP)] = None,
    precision: Annotated[
        Precision, Option(case_sensitive=False, help="What the engines compute in.")
    ] = Precision.FP32,
    min_segment_size: Annotated[int, Option(min=1, metavar="N", help="Fewer ops get no engine.")] = 3,
    exclude_ops: Annotated[
        list[str] | None, Option(metavar="A,B", help="Ops to leave to TensorFlow.")
    ] = None,
    exclude_nodes: Annotated[
        list[str] | None, Option(metavar="A,B", help="Nodes to leave to TensorFlow; * and ? match.")
    ] = None,
    workspace: Annotated[
        int | None,
        Option(parser=_byte_count, metavar="SIZE", help="Scratch memory of all engines, as in 4G."),
    ] = None,
    tf32: Annotated[bool, Option(help="Let float32 products use the GPU's 19-bit format.")] = True,
    require_full: Annotated[bool, Option("--require-full", help="Fail if any op stays native.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Report the engines, but build and save none.")
    ] = False,
) -> None:
    """Optimize a model and replace what TensorRT can compute with engines."""
    from passes.cli.rewriting import Job, print_passes
    from passes.ir import GraphpassError
    from passes.manager.plugins import load_installed_plugins
    from passes.trt import convert

    if output is None and not dry_run:
        raise GraphpassError("say where the model goes with -o OUT, or ask for --dry-run")
    with terminal.progress() as progress:
        load_installed_plugins()
        job = Job(model, None if dry_run else output, reading, options, comparing, progress)
        job.prepare(fix_shapes=False)
        shapes = {
            name: [each if len(each) > 1 else each[0] for each in ranges]
            for name, ranges in job.source.shapes.items()
        }
        report = convert(
            job.model,
            precision=precision.value,
            shapes=shapes,
            min_segment_size=min_segment_size,
            exclude_ops=comma_separated(exclude_ops) or (),
            exclude_nodes=comma_separated(exclude_nodes) or (),
            workspace_bytes=workspace,
            tf32=tf32,
            require_full=require_full,
            dry_run=dry_run,
            pipeline=job.pipeline,
            hooks=job.hooks,
            progress=progress,
        )
        print_passes(report.pipeline)
        _print_conversion(report, dry_run)
        job.finish(report.pipeline, report.to_json())


def _print_conversion(report: "ConversionReport", dry_run: bool) -> None:
    terminal.say()
    engines = [
        (
            engine.name,
            engine.precision,
            len(engine.nodes),
            f"{engine.share:.1%}",
            *(
                "\n".join(f"{port.name} {port.shape}" for port in side)
                for side in (engine.inputs, engine.outputs)
            ),
            "\n".join(engine.shapes),
        )
        for engine in report.engines
    ]
    left = [(each.op, len(each.nodes), each.reason, each.nodes[0]) for each in report.unconverted]
    for headings, rows in (
        (["engine", "precision", "nodes>", "arithmetic>", "inputs", "outputs", "built for"], engines),
        (["left to TensorFlow", "nodes>", "reason", "such as"], left),
    ):
        if rows:
            terminal.table(headings, rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            terminal.say(f"and {len(rows) - _MAX_ROWS:,} more rows, which --report has\n")
    native = sum(len(each.nodes) for each in report.unconverted)
    terminal.say(
        f"{terminal.counted(len(engines), 'engine')}{' (dry run: none built)' * dry_run} "
        f"for TensorRT {report.tensorrt}; {terminal.counted(native, 'op')} left to TensorFlow"
    )
    for note in report.notes:
        terminal.say(f"note: {note}")
