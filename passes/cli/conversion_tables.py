"""A conversion's report, for the terminal."""

from collections.abc import Sequence

from passes.cli import terminal
from passes.trt.conversion.report import ConversionReport, Port

_MAX_ROWS, _MAX_PORTS = 25, 4
_RUNNERS = {"kernel": "a kernel", "host": "NumPy", "tensorflow": "TensorFlow"}


def print_conversion(report: ConversionReport, why_unbuilt: str | None) -> None:
    terminal.say()
    engines = [
        (
            engine.name.removeprefix("graphpass_"),
            engine.precision,
            len(engine.nodes),
            f"{engine.share:.1%}",
            _ports(engine.inputs),
            _ports(engine.outputs),
            "\n".join(engine.shapes),
        )
        for engine in report.engines
    ]
    left = [
        (each.op, len(each.nodes), _RUNNERS[each.runs_on], each.reason, terminal.shortened(each.nodes[0]))
        for each in report.unconverted
    ]
    kept = [
        (
            engine.name.removeprefix("graphpass_"),
            each.precision,
            len(each.nodes),
            each.reason,
            terminal.shortened(each.nodes[0]),
        )
        for engine in report.engines
        for each in engine.kept
    ]
    for headings, rows in (
        (["engine", "precision", "nodes>", "share>", "inputs", "outputs", "built for"], engines),
        (["engine", "kept in", "nodes>", "reason", "such as"], kept),
        (["in no engine", "nodes>", "runs in", "reason", "such as"], left),
    ):
        if rows:
            terminal.table(headings, rows[:_MAX_ROWS], fits_width=True)
        if len(rows) > _MAX_ROWS:
            terminal.say(f"and {len(rows) - _MAX_ROWS:,} more rows, which --report has\n")
    native = sum(len(each.nodes) for each in report.unconverted)
    unbuilt = f" ({why_unbuilt}: none built)" if why_unbuilt else ""
    made = terminal.counted(len(engines), "engine")
    terminal.say(f"{made}{unbuilt} for {report.tensorrt}; {terminal.counted(native, 'op')} in no engine")
    if quantized := sum(len(engine.int8_nodes) for engine in report.engines):
        ranges = report.table and f"{terminal.counted(report.table.samples, 'sample')}, {report.table.method}"
        terminal.say(f"{terminal.counted(quantized, 'layer')} in INT8 ({ranges or 'ranges from the model'})")


def print_verdict(report: ConversionReport) -> None:
    """The command's last line."""
    if not report.engines:
        terminal.complain("WARNING: NO ENGINE WAS MADE, so nothing in this model will run on TensorRT")
    share = sum(engine.share for engine in report.engines)
    needed = "needed" if report.needs_tensorflow else "not needed"
    terminal.say(
        f"{share:.1%} of the arithmetic is in engines; TensorFlow is {needed}. Next: {report.next_step}"
    )


def _ports(ports: Sequence[Port]) -> str:
    lines = [
        f"{terminal.shortened(port.name.removesuffix(':0'), 16)} {port.shape}" for port in ports[:_MAX_PORTS]
    ]
    return "\n".join([*lines, f"and {len(ports) - _MAX_PORTS} more"] if len(ports) > _MAX_PORTS else lines)
