"""Checking, before any long work, that a command may write where it was told to."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passes import formats
from passes.cli.options import Rewriting
from passes.cli.page import render_page
from passes.cli.source import check_file
from passes.formats.files.output import OutputKind
from passes.ir import GraphpassError, Model

# Each takes the report as JSON, the rewritten model and its name.
REPORT_FORMATS: dict[str, Callable[[Mapping[str, Any], Model, str], str]] = {
    ".json": lambda report, model, title: json.dumps(report, indent=2) + "\n",
    ".html": render_page,
}


def check_destinations(model: Model, output: Path | None, options: Rewriting) -> None:
    report, force, files = options.report, options.force, formats.origin_of(model).files
    if report is not None and report.suffix.lower() not in REPORT_FORMATS:
        raise GraphpassError(f"--report {report}: the name must end in {' or '.join(REPORT_FORMATS)}")
    if report is not None and output is not None and report.resolve() == output.resolve():
        raise GraphpassError(f"--report {report}: the model goes there")
    if output is not None:
        formats.check_save(model, output, force=force)
    if report is not None:
        check_file(report, files, force)
    if (dump := options.dump) is not None:
        # It only adds numbered files to the folder.
        formats.check_output(dump, files, force=force, kind=OutputKind("a folder", Path.is_dir))
        if output is not None and dump.resolve().is_relative_to(output.resolve()):
            raise GraphpassError(f"--dump {dump}: it would be lost when the model replaces {output}")
    if options.reproducer is not None:
        kind = OutputKind("a reproducer", _can_hold_reproducer)
        formats.check_output(options.reproducer, files, force=force, kind=kind)


def _can_hold_reproducer(folder: Path) -> bool:
    """Whether it is an earlier reproducer, or has none of the names that one would overwrite."""
    if (command := folder / "command.txt").is_file():
        return command.read_bytes().startswith(b"graphpass ")
    return folder.is_dir() and not any(any(folder.glob(name)) for name in ("graph.pb", "model", "feed*.npy"))
