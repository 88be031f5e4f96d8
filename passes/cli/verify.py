"""`graphpass verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from passes.cli import terminal
from passes.cli.options import Comparing, Plugins, Reading


def verify(
    original: Annotated[Path, Argument(metavar="MODEL_A", help="The original.", show_default=False)],
    other: Annotated[Path, Argument(metavar="MODEL_B", help="What should equal it.", show_default=False)],
    options: Comparing,
    reading: Reading,
    plugin: Plugins = None,
) -> None:
    """Run two models on the same inputs and compare their outputs."""
    from passes.cli import comparing
    from passes.cli.source import read_source
    from passes.manager.plugins import load_installed_plugins, load_plugin

    load_installed_plugins()
    for each in plugin or ():
        load_plugin(each)
    with terminal.progress() as progress:
        progress("reading the models")
        first = read_source(original, reading)
        first.announce_interface()
        second = comparing.read_counterpart(other, first)
        feeds = first.read_feeds(options.feed)
        progress("running both in TensorFlow")
        comparison = comparing.compare_sources(first, second, options, feeds)
    comparing.print_comparison(comparison)
    if not comparison.is_verified:
        raise Exit(comparing.FAILED)
