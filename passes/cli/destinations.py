"""Checking, before any long work, that a command may write where it was told to."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passes import formats
from passes.cli.options import Rewriting
from passes.cli.page import render_page
from passes.cli.source import check_file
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
    for folder in filter(None, (options.dump, options.reproducer)):
        formats.check_output(folder, files, force=force)
