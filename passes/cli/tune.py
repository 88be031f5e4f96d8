"""`graphpass tune`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from passes.cli import terminal
from passes.cli.options import Comparing, ModelPath, Reading, Rewriting
from passes.cli.trt import Converting, Emit, run_conversion

if TYPE_CHECKING:
    from passes.ir import Model
    from passes.trt.tuning.report import ShapeReport


def tune(
    model: ModelPath,
    flags: Converting,
    options: Rewriting,
    reading: Reading,
    comparing: Comparing,
    seconds: Annotated[
        int, Option(min=1, metavar="N", help="The time for the search, after converting.")
    ] = 120,
    jobs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Plans to build at once.", show_default="half the cores, up to 8"),
    ] = None,
) -> None:
    """Convert a model as `trt` does, then search on this GPU for the fastest fusions for each shape."""
    from passes.ir import GraphpassError
    from passes.manager import Pipeline
    from passes.manager.hooks import Progress
    from passes.manager.syntax import format_options
    from passes.trt.tuning import tune_engines
    from passes.trt.tuning.report import TuningSection

    if flags.dry_run or flags.simulate or flags.emit is Emit.TFTRT:
        raise GraphpassError("tune times plans, and --dry-run, --simulate and --emit tftrt build none")
    if flags.output is None:
        raise GraphpassError("say where the model goes with -o OUT")
    tune_engines.open_gpu()  # If there is none, say so before any long work.
    text = "tune" + format_options({"seconds": seconds} | ({"jobs": jobs} if jobs else {}))

    def search(converted: "Model", progress: Callable[[str], None]) -> dict[str, Any]:
        report = Pipeline(text).run(converted, hooks=[Progress(progress)])
        section = report.sections[TuningSection]
        assert isinstance(section, TuningSection)
        for each in section.shapes:
            _print_search(each, section.gpu)
        for note in report.notes:
            terminal.say(f"note: {note}")
        return section.to_json()

    run_conversion(model, flags, options, reading, comparing, search)


def _print_search(report: "ShapeReport", gpu: str) -> None:
    terminal.say(f"\ntuning {report.engine} for {report.shapes} on {gpu}")
    rows = [
        (
            each.change,
            "" if each.milliseconds is None else f"{each.milliseconds:.3f}",
            "" if each.speedup is None else f"{each.speedup:.3f}",
            f"{each.verdict}: {each.problem}" if each.problem else each.verdict,
        )
        for each in report.trials
    ]
    if rows:
        terminal.table(["change", "ms>", "speed-up>", "result"], rows)
    if report.fusions:
        terminal.say(f"{report.speedup:.3f} times as fast as untuned, with --fusions '{report.fusions}'")
    else:
        terminal.say("the untuned plan stays")
    if not report.stores_plan:
        terminal.say("note: these are the usual shapes of a range; --shape tunes and stores a plan for yours")
    if report.untried or any(each.verdict == "out of time" for each in report.trials):
        terminal.say("note: the search ran out of time; more --seconds would try the rest")
