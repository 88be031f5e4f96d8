"""Running a model in stock TensorFlow, as written: no Grappler and no engines."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

from bindings import tensorflow
from passes import formats
from passes.execute.composites import flat_outputs
from passes.execute.loader import as_array, is_saved_model, loaded_objects, loaded_session
from passes.ir import Array, GraphpassError, Model
from passes.verify.subject import Rejected, Result, Subject, Trial

_REASON_LENGTH = 300


def native(model: Model, folder: Path | None = None) -> Subject:
    """In a Session. `folder` is a SavedModel that equals the model, which TensorFlow then reads by itself."""
    return Subject(model, functools.partial(_run_trials, model, folder))


def as_objects(model: Model, folder: Path | None = None) -> Subject:
    """Through `tf.saved_model.load`, which runs other functions of the file than a Session does."""
    return Subject(model, functools.partial(_run_objects, model, folder))


def has_objects(model: Model) -> bool:
    meta = formats.origin_of(model).meta if is_saved_model(model) else None
    return meta is not None and meta.objects is not None


def fetch(model: Model, feeds: Mapping[str, Array], names: Sequence[str]) -> Result:
    """Any tensors of the main graph, by name."""
    return _run(model, None, [(feeds, {name: name for name in names})])[0]


def _run_trials(model: Model, folder: Path | None, trials: Sequence[Trial]) -> list[Result]:
    calls = [(trial.by_tensor(model), model.signatures[trial.signature].outputs) for trial in trials]
    return _run(model, folder, calls)


def _run(
    model: Model, folder: Path | None, calls: Sequence[tuple[Mapping[str, Array], Mapping[str, str]]]
) -> list[Result]:
    runs = [methodcaller("run", dict(fetches), dict(feeds)) for feeds, fetches in calls]
    return _results(loaded_session(model, folder), runs)


def _run_objects(model: Model, folder: Path | None, trials: Sequence[Trial]) -> list[Result]:
    tf = tensorflow.library()

    def call(loaded: Any, trial: Trial) -> Mapping[str, Any]:
        function = loaded.signatures[trial.signature]
        specs = function.structured_input_signature[1]
        feeds = {key: tf.constant(array, specs[key].dtype) for key, array in trial.feeds.items()}
        return {key: tensor.numpy() for key, tensor in flat_outputs(function(**feeds)).items()}

    return _results(_objects(model, folder), [functools.partial(call, trial=trial) for trial in trials])


def _results(
    loading: contextlib.AbstractContextManager[Any], calls: Sequence[Callable[[Any], Mapping[str, Any]]]
) -> list[Result]:
    refusals = (tensorflow.library().errors.OpError, KeyError, RuntimeError, TypeError, ValueError)
    results: list[Result] = []
    with contextlib.ExitStack() as stack:
        try:
            loaded = stack.enter_context(loading)
        except (*refusals, AttributeError, GraphpassError) as error:
            return [Rejected(f"TensorFlow does not load it: {_reason(error)}")] * len(calls)
        for call in calls:
            try:
                results.append({key: as_array(value) for key, value in call(loaded).items()})
            except refusals as error:
                results.append(Rejected(_reason(error)))
    return results


@contextlib.contextmanager
def _objects(model: Model, folder: Path | None) -> Iterator[Any]:
    tf = tensorflow.library()
    optimizer = tf.config.optimizer
    was_disabled = optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with loaded_objects(model, folder) as loaded:
            yield loaded
    finally:
        optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})


def _reason(error: Exception) -> str:
    """TensorFlow puts the cause among stack traces."""
    lines = tensorflow.message_lines(error)
    noise = ("Graph execution error", "Detected at node", "Node: ")
    return " ".join(line for line in lines if not line.startswith(noise))[:_REASON_LENGTH]
