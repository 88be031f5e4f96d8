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
from passes.manager import Pipeline, Report, syntax
from passes.manager.reproducer import write_reproducer
from passes.trt.engines.node import find_engines
from passes.trt.precision.samples import SampleReader, open_samples
from passes.verify.blame import find_blame
from passes.verify.comparison import Comparison, Mismatch, with_paired_keys
from passes.verify.lowering import lowered_native
from passes.verify.native import as_objects, has_objects, native
from passes.verify.pairing import pair
from passes.verify.subject import Rejected

_BUILD = "build-engines"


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
            feeds = self._feeds or self._first_sample(passes)
            comparison = comparing.compare_sources(original, written, self._comparing, feeds)
        comparing.print_comparison(comparison)
        if comparison.mismatch is not None and comparison.mismatch.cause is None:
            self._blame(passes, comparison.mismatch, comparison.is_lowered)
        if not comparison.is_verified:
            terminal.say(
                "nothing was written" if self._options.reproducer is None else "no model was written"
            )
            raise typer.Exit(comparing.FAILED)
        if find_engines(self.model):
            self._store_probes(comparison)

    def _first_sample(self, passes: Report) -> dict[str, Array]:
        """A model that was calibrated is right only on inputs like its samples."""
        for record in passes.passes:
            if record.name.startswith("calibrate{"):
                (call,) = syntax.parse(record.name)
                if "samples" in call.options:
                    sample = SampleReader(self._original).read(
                        *next(open_samples(str(call.options["samples"])))
                    )
                    terminal.say(f"verifying on {sample.label}")
                    return {value.name: array for value, array in sample.feeds.items()}
        return {}

    def _store_probes(self, comparison: Comparison) -> None:
        from passes.trt.conversion.store_probes import add_probes  # It imports the converters.

        self._progress("storing a probe with each engine")
        feeds = (
            with_paired_keys(trial, pairing).by_tensor(self.model)
            for trials, expected in comparison.agreed
            for trial, result in zip(trials, expected)
            if not isinstance(result, Rejected)
            and (pairing := pair(self._original, self.model, trial.signature))
        )
        for note in add_probes(self.model, feeds):
            terminal.say(f"note: {note}")

    def _reading_back(self, path: Path) -> Reading:
        graph = self.model.graph
        if path.is_dir():
            return Reading(tags=[*formats.origin_of(self.model).tags])
        return Reading([*graph.inputs], [*graph.outputs, *(f"^{name}" for name in graph.targets)])

    def _blame(self, passes: Report, mismatch: Mismatch, is_lowered: bool) -> None:
        search = functools.partial(
            find_blame,
            self._original,
            self.start,
            Pipeline.parse(passes.pipeline),
            mismatch,
            comparing.tolerance_of(self._comparing),
            self._progress,
        )
        runners = [lowered_native] if is_lowered else [native, as_objects][: 1 + has_objects(self.model)]
        # Engines leave the native path as it is, so they are built again only if a later pass changed it.
        changed = [record.name.partition("{")[0] for record in passes.passes if record.changed]
        later = changed[changed.index(_BUILD) + 1 :] if _BUILD in changed else []
        stops = [_BUILD, None] if {*later} - {"store-probes"} else [_BUILD]
        blame = next(filter(None, (search(runner, stop) for stop in stops for runner in runners)), None)
        if blame is None:
            terminal.say("no pass is at fault: the difference comes from writing the model")
            return
        terminal.say(str(blame))
        if blame.reduced is not None and (folder := self._options.reproducer) is not None:
            flags = ["--verify", *self._options.plugin_flags]
            command = write_reproducer(
                folder, blame.reduced.model, blame.pass_text, blame.reduced.feeds, flags
            )
            terminal.say(f"To reproduce: {command}")
