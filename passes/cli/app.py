"""The table of commands."""

from collections.abc import Callable
from typing import Annotated

import typer

from passes.cli import bench, export, inspect, list_passes, optimize, run, serve, trt, tune, verify
from passes.cli.groups import with_groups

_COMMANDS: dict[str, Callable[..., None]] = {
    "optimize": optimize.optimize,
    "trt": trt.trt,
    "tune": tune.tune,
    "run": run.run,
    "verify": verify.verify,
    "bench": bench.bench,
    "serve": serve.serve,
    "export": export.export,
    "inspect": inspect.inspect,
    "list": list_passes.list_passes,
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        # Plain help loads faster, and plain errors wrap no names.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_graphpass)
    for name, command in _COMMANDS.items():
        summary = (command.__doc__ or "").partition(". ")[0].removesuffix(".")
        app.command(name, short_help=f"{summary}.")(with_groups(command))
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        try:
            print(f"graphpass {metadata.version('graphpass')}")
        except metadata.PackageNotFoundError:
            print("graphpass (not installed, run from its source)")
        raise typer.Exit


def _graphpass(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Rewrite TensorFlow models: optimize them, lower TPU graphs, convert them to TensorRT.

    Exit codes: 0 done, 1 a comparison failed, 2 bad input or usage.
    """
