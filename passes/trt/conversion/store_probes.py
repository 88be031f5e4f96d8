"""The pass that gives engines the probes for their self-check."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bindings import MissingExtraError
from passes.ir import Array, GraphpassError, Model
from passes.manager import Context, register_pass
from passes.trt.engines.expected import engine_inputs, engine_tolerance
from passes.trt.engines.node import find_engines
from passes.trt.engines.probe import Probe, probe_name, write_probe
from passes.trt.precision.samples import SampleReader
from passes.verify.inputs import seeded_trials

# The key in `Model.metadata` of the first calibration sample, by tensor name.
FIRST_SAMPLE = "first sample"


def keeping_first(model: Model, samples: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The same labelled samples. They can be read only once, so the first is kept for `store-probes`."""
    for label, given in samples:
        if FIRST_SAMPLE not in model.metadata:
            feeds = SampleReader(model).read(label, given).feeds
            model.metadata[FIRST_SAMPLE] = {value.name: array.copy() for value, array in feeds.items()}
        yield label, given


@register_pass("store-probes", after=("build-engines",))
def store_probes(model: Model, context: Context, *, seed: int = 0) -> None:
    """Store inputs and expected values with each engine, so that each plan is checked when it loads.

    The inputs come from the first sample that `calibrate` read, or else are made up from `seed`.

    Example: after `build-engines,store-probes`, a plan that is wrong on some GPU is replaced there.
    """
    if FIRST_SAMPLE in model.metadata:
        feeds: Iterable[Mapping[str, Array]] = [model.metadata.pop(FIRST_SAMPLE)]
    else:
        feeds = (
            trial.by_tensor(model)
            for key in model.signatures
            for trial in next(seeded_trials(model, key, seed=seed))
        )
    for note in add_probes(model, feeds):
        context.note(note)


def add_probes(model: Model, feeds: Iterable[Mapping[str, Array]]) -> list[str]:
    """An engine with no probe gets one from the first feeds to reach it. Returns a note for each left."""
    lacking = {engine.node: engine for engine in find_engines(model) if probe_name(engine) is None}
    reasons = dict.fromkeys(lacking, "no input reached it")
    for each in feeds if lacking else ():
        try:
            reached = engine_inputs(model, [engine.function for engine in lacking.values()], each)
        except (GraphpassError, MissingExtraError) as error:
            reasons = dict.fromkeys(lacking, str(error))
            continue
        for engine in [engine for engine in lacking.values() if engine.function in reached]:
            profiles, tolerance = (
                [plan.profile for plan in engine.plans],
                engine_tolerance(model, [engine.settings]),
            )
            try:
                write_probe(engine, Probe.of(engine.function, reached[engine.function], profiles, tolerance))
                del lacking[engine.node]
            except (GraphpassError, MissingExtraError) as error:
                reasons[engine.node] = str(error)
        if not lacking:
            break
    return [f"engine {node.name!r} has no self-check: {reasons[node]}" for node in lacking]
