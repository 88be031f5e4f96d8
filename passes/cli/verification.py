"""`--verify`: comparing a rewritten model with its original, and finding the pass at fault."""

import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import typer

from passes import formats
from passes.cli import comparing, terminal
from passes.cli.options import Comparing, Reading, Rewriting
from passes.cli.source import InputModel, read_source
from passes.ir import Array
from passes.ir.copying import copy_model
from passes.manager import Pipeline, Report
from passes.manager.reproducer import write_reproducer
from passes.verify.blame import find_blame
from passes.verify.comparison import Mismatch
from passes.verify.native import as_objects, has_objects, native


class Verification:
    def __init__(
        self,
        source: InputModel,
        output: Path | None,
        options: Rewriting,
        comparing: Comparing,
        feeds: Mapping[str, Array],
        progress: Callable[[str], None],
    ) -> None:
        source.require_signatures()
        self.source, self.model = source, source.model
        self._output, self._options, self._comparing = output, options, comparing
        self._feeds, self._progress = feeds, progress
        self._original = copy_model(self.model)
        # The model as the pipeline gets it, which `--shape` and the output's format may have changed.
        self.start = self._original

    def verify(self, passes: Report) -> None:
        """Exits with status 1 unless the rewritten model agrees with the original."""
        self._progress("comparing with the original in TensorFlow")
        source = self.source
        original = InputModel(source.path, source.reading, self._original, source.shapes)
        # What is compared is the file, so that a fault of the writer shows too.
        with tempfile.TemporaryDirectory(prefix="graphpass-") as folder:
            path = Path(folder, "model" + (self._output.suffix if self._output else ""))
            self.model.save(path)
            written = read_source(path, self._reading_back(path))
            written.model.signatures = self.model.signatures
            comparison = comparing.compare_sources(original, written, self._comparing, self._feeds)
        comparing.print_comparison(comparison)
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
            return Reading(tags=[*formats.origin_of(self.model).tags])
        return Reading([*graph.inputs], [*graph.outputs, *(f"^{name}" for name in graph.targets)])

    def _blame(self, pipeline: Pipeline, mismatch: Mismatch) -> None:
        search = functools.partial(
            find_blame,
            self._original,
            self.start,
            pipeline,
            mismatch,
            comparing.tolerance_of(self._comparing),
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
            flags = ["--verify", *self._options.plugin_flags]
            command = write_reproducer(
                folder, blame.reduced.model, blame.pass_text, blame.reduced.feeds, flags
            )
            terminal.say(f"To reproduce: {command}")
