"""`graphpass optimize`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from passes.cli import terminal
from passes.cli.options import Comparing, ModelPath, Reading, Rewriting

OUTPUT_HELP = "Where the model goes. A name that ends in .pb or .pbtxt freezes it to a GraphDef."


def optimize(
    model: ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help=OUTPUT_HELP)],
    options: Rewriting,
    reading: Reading,
    comparing: Comparing,
) -> None:
    """Run a pipeline of passes on a model."""
    from passes.cli.rewriting import RewriteCommand, print_passes
    from passes.manager.hooks import Progress

    with terminal.progress() as progress:
        command = RewriteCommand(model, output, reading, options, comparing, progress)
        command.prepare(fix_shapes=True)
        report = command.pipeline.run(command.model, hooks=[*command.hooks, Progress(progress)])
        print_passes(report)
        command.finish(report, report.to_json())
