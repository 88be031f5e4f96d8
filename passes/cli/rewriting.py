"""What `optimize` and `trt` share: check the request, read, rewrite, verify, write."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passes import formats
from passes.cli import terminal
from passes.cli.destinations import REPORT_FORMATS, check_destinations
from passes.cli.options import Comparing, Reading, Rewriting
from passes.cli.source import read_source
from passes.ir import GraphpassError
from passes.ir.copying import copy_model
from passes.manager import Hook, Pipeline, Report
from passes.manager.hooks import CheckStructure, Dump, Reproducer
from passes.manager.plugins import load_plugin
from passes.ops.tftrt import uses_tftrt
from passes.tpu_partition.lowering.unused import outputs_need_tpu


class RewriteCommand:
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
        self._output, self._options, self._progress = output, options, progress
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
        self.feeds = self.source.read_feeds(comparing.feed)
        plugin_files = filter(Path.is_file, map(Path, options.plugin or ()))
        formats.origin_of(self.model).files += [file.absolute() for file in plugin_files]
        check_destinations(self.model, output, options)
        self.source.announce_interface()
        self._verification = None
        if options.verify or comparing.feed:
            from passes.cli.verification import Verification  # Slow to import, and seldom needed.

            self._verification = Verification(self.source, output, options, comparing, self.feeds, progress)

        self.hooks: list[Hook] = []
        self.hooks += [Dump(options.dump, format=options.dump_format.value)] if options.dump else []
        self.hooks += [CheckStructure()] if options.check or options.plugin else []
        self.hooks += (
            [Reproducer(options.reproducer, [*options.plugin_flags, "--check"])] if options.reproducer else []
        )

    def prepare(self, fix_shapes: bool) -> None:
        """What the output's format and `--shape` ask for, before the pipeline."""
        if fix_shapes:
            self.source.fix_shapes()
        self._flattens_last = self._flattens_last or self._has_state_for_now()
        if not self._flattens_last:
            self._fit_format()
        if self._verification is not None:
            self._verification.start = copy_model(self.model)

    def _has_state_for_now(self) -> bool:
        """Whether a GraphDef is wanted of a model whose updates the pipeline may yet show to be dead."""
        if self._output is None or formats.saves_as_saved_model(self.model, self._output):
            return False
        try:
            formats.as_graph(copy_model(self.model))
        except GraphpassError:
            return bool(self.model.variables)
        return False

    def _fit_format(self) -> None:
        if self._output is not None and not formats.saves_as_saved_model(self.model, self._output):
            formats.as_graph(self.model)
        for note in formats.origin_of(self.model).notes:
            terminal.say(f"note: {note}")

    def finish(self, passes: Report, report: Mapping[str, Any]) -> None:
        """Verify if asked, and only then write."""
        if self._flattens_last:
            self._fit_format()
        if self._verification is not None:
            self._verification.verify(passes)
        if self._output is not None:
            self._progress(f"writing {self._output}")
            self.model.save(self._output, force=self._options.force)
            terminal.say(f"wrote {self._output}")
        if (path := self._options.report) is not None:
            title = self.source.path.resolve().name
            text = REPORT_FORMATS[path.suffix.lower()](report, self.model, title)
            formats.write_file(path, text, force=self._options.force)
            terminal.say(f"wrote {path}")


def print_passes(report: Report) -> None:
    """One row for each pass that changed anything, over all its runs."""
    rows = []
    for name in dict.fromkeys(record.name for record in report.passes if record.changed):
        runs = [record for record in report.passes if record.name == name]
        change = sum(record.nodes_after - record.nodes_before for record in runs)
        rewrites = sum(record.fired.total() for record in runs)
        rows.append(
            (
                name.partition("{")[0],
                len(runs),
                rewrites,
                f"{change:+,}",
                f"{sum(run.seconds for run in runs):.3f}",
            )
        )
    if rows:
        terminal.table(["pass", "runs>", "rewrites>", "nodes>", "seconds>"], rows)
    before, after = report.ops_before.total(), report.ops_after.total()
    terminal.say(f"{terminal.counted(before, 'node')} -> {after:,} in {report.seconds:.2f} s")
    for note in report.notes:
        terminal.say(f"note: {note}")
