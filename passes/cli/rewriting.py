"""What `optimize` and `trt` share: check the request, read, rewrite, verify, write."""

import functools
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import typer

from passes import formats
from passes.cli import terminal
from passes.cli.options import Comparing, Reading, Rewriting
from passes.cli.page import render_page
from passes.cli.source import Source, check_file, read_source
from passes.formats.editing import copy_model
from passes.ir import GraphpassError, Model
from passes.manager import Hook, Pipeline, Report
from passes.manager.hooks import CheckStructure, Dump, Reproducer
from passes.manager.plugins import load_plugin
from passes.manager.reproducer import write_reproducer
from passes.tpu_partition.lowering.unused import outputs_need_tpu
from passes.trt.tftrt.restore import uses_tftrt
from passes.verify.comparison import Mismatch
from passes.verify.native import as_objects, has_objects, native

# Each takes the report as JSON, the rewritten model and its name.
_REPORT_FORMATS: dict[str, Callable[[Mapping[str, Any], Model, str], str]] = {
    ".json": lambda report, model, title: json.dumps(report, indent=2) + "\n",
    ".html": render_page,
}


class Job:
    """One model on its way through a command. Whatever can be refused is refused before any long work."""

    def __init__(
        self,
        path: Path,
        output: Path | None,
        reading: Reading,
        options: Rewriting,
        comparing: Comparing,
        progress: Callable[[str], None],
    ) -> None:
        self._output, self._options, self._comparing, self._progress = output, options, comparing, progress
        for plugin in options.plugin or ():
            load_plugin(plugin)
        self.pipeline = Pipeline.parse(options.pipeline)
        self.pipeline.check_order()

        progress(f"reading {path}")
        self.source = read_source(path, reading)
        self.model = self.source.model
        # Variables that a TPU cluster reads can be frozen only once it is lowered, and TF-TRT's assets
        # must go first.
        self._flattens_last = outputs_need_tpu(self.model) or uses_tftrt(self.model)
        self._feeds = self.source.read_feeds(comparing.feed)
        plugin_files = filter(Path.is_file, map(Path, options.plugin or ()))
        formats.source_of(self.model).files += [file.absolute() for file in plugin_files]
        self._check_destinations()
        self.source.announce_interface()
        self._is_verifying = options.verify or bool(comparing.feed)
        if self._is_verifying:
            self.source.require_signatures()
        self._original = self._start = copy_model(self.model) if self._is_verifying else self.model

        self._plugin_flags = [f"--plugin={plugin}" for plugin in options.plugin or ()]
        self.hooks: list[Hook] = [_Progress(progress)]
        self.hooks += [Dump(options.dump)] if options.dump else []
        self.hooks += [CheckStructure()] if options.check or options.plugin else []
        self.hooks += (
            [Reproducer(options.reproducer, [*self._plugin_flags, "--check"])] if options.reproducer else []
        )

    def prepare(self, fix_shapes: bool) -> None:
        """What the output's format and `--shape` ask for, before the pipeline."""
        if fix_shapes:
            self.source.fix_shapes()
        if not self._flattens_last:
            self._fit_format()
        self._start = copy_model(self.model) if self._is_verifying else self.model

    def _fit_format(self) -> None:
        if self._output is not None and not formats.saves_as_saved_model(self.model, self._output):
            formats.as_graph(self.model)
        for note in formats.source_of(self.model).notes:
            terminal.say(f"note: {note}")

    def finish(self, passes: Report, report: Mapping[str, Any]) -> None:
        """Verify if asked, and only then write."""
        if self._flattens_last:
            self._fit_format()
        if self._is_verifying:
            self._verify(passes)
        if self._output is not None:
            self._progress(f"writing {self._output}")
            self.model.save(self._output, force=self._options.force)
            terminal.say(f"wrote {self._output}")
        if (path := self._options.report) is not None:
            title = self.source.path.resolve().name
            formats.write_file(path, _REPORT_FORMATS[path.suffix.lower()](report, self.model, title))
            terminal.say(f"wrote {path}")

    def _check_destinations(self) -> None:
        report, force, files = self._options.report, self._options.force, formats.source_of(self.model).files
        if report is not None and report.suffix.lower() not in _REPORT_FORMATS:
            raise GraphpassError(f"--report {report}: the name must end in {' or '.join(_REPORT_FORMATS)}")
        if report is not None and self._output is not None and report.resolve() == self._output.resolve():
            raise GraphpassError(f"--report {report}: the model goes there")
        if self._output is not None:
            formats.check_save(self.model, self._output, force=force)
        if report is not None:
            check_file(report, files, force)
        for folder in filter(None, (self._options.dump, self._options.reproducer)):
            formats.check_output(folder, files, force=force)

    def _verify(self, passes: Report) -> None:
        from passes.cli import comparing

        self._progress("comparing with the original in TensorFlow")
        source = self.source
        original = Source(source.path, source.reading, self._original, source.shapes)
        # What is compared is the file, so that a fault of the writer shows too.
        with tempfile.TemporaryDirectory(prefix="graphpass-") as folder:
            path = Path(folder, "model" + (self._output.suffix if self._output else ""))
            self.model.save(path)
            written = read_source(path, self._reading_back(path))
            written.model.signatures = self.model.signatures
            comparison = comparing.compare_sources(original, written, self._comparing, self._feeds)
        comparing.tell(comparison)
        if comparison.mismatch is not None:
            self._blame(Pipeline.parse(passes.pipeline), comparison.mismatch)
        if not comparison.is_verified:
            terminal.say(
                "nothing was written" if self._options.reproducer is None else "no model was written"
            )
            raise typer.Exit(comparing.FAILED)

    def _reading_back(self, path: Path) -> Reading:
        graph = self.model.graph
        if path.is_dir():
            return Reading(tags=[*formats.source_of(self.model).tags])
        return Reading([*graph.inputs], [*graph.outputs, *(f"^{name}" for name in graph.targets)])

    def _blame(self, pipeline: Pipeline, mismatch: Mismatch) -> None:
        from passes.cli.comparing import tolerance_of
        from passes.verify.blame import find_blame

        search = functools.partial(
            find_blame,
            self._original,
            self._start,
            pipeline,
            mismatch,
            tolerance_of(self._comparing),
            self._progress,
        )
        blame = search(native) or (search(as_objects) if has_objects(self.model) else None)
        if blame is None:
            terminal.say(
                "no pass is at fault: the difference comes from the engines or from writing the model"
            )
            return
        terminal.say(str(blame))
        if blame.reduced is not None and (folder := self._options.reproducer) is not None:
            flags = ["--verify", *self._plugin_flags]
            command = write_reproducer(
                folder, blame.reduced.model, blame.pass_text, blame.reduced.feeds, flags
            )
            terminal.say(f"To reproduce: {command}")


class _Progress(Hook):
    def __init__(self, progress: Callable[[str], None]) -> None:
        self._progress = progress

    def before_pass(self, model: Model, name: str) -> None:
        self._progress(f"running {name}")


def print_passes(report: Report) -> None:
    """One row for each pass that changed anything, over all its runs."""
    rows = []
    for name in dict.fromkeys(record.name for record in report.passes if record.changed):
        runs = [record for record in report.passes if record.name == name]
        change = sum(record.nodes_after - record.nodes_before for record in runs)
        rewrites = sum(record.fired.total() for record in runs)
        rows.append((name, len(runs), rewrites, f"{change:+,}", f"{sum(run.seconds for run in runs):.3f}"))
    if rows:
        terminal.table(["pass", "runs>", "rewrites>", "nodes>", "seconds>"], rows)
    before, after = report.ops_before.total(), report.ops_after.total()
    terminal.say(f"{terminal.counted(before, 'node')} -> {after:,} in {report.seconds:.2f} s")
    for note in report.notes:
        terminal.say(f"note: {note}")
