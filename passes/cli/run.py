"""`graphpass run`."""

import functools
import warnings
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from passes.cli import terminal
from passes.cli.groups import comma_separated
from passes.cli.options import Feeds, Force, ModelPath, Plugins, Reading

if TYPE_CHECKING:
    from passes.cli.source import InputModel
    from passes.trt.serving import Statistics

_TIMING_SECONDS = 2.0
_SHOWN_VALUES = 4


def run(
    model: ModelPath,
    reading: Reading,
    feed: Feeds = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.npz", help="Save the outputs under their keys.")
    ] = None,
    force: Force = False,
    plugin: Plugins = None,
    strict: Annotated[bool, Option("--strict", help="Fail if an engine cannot run.")] = False,
    cache_dir: Annotated[Path | None, Option(metavar="DIR", help="Keep what is built on first use.")] = None,
    repeats: Annotated[int, Option(min=0, metavar="N", help="Further calls to time; 0 for none.")] = 20,
) -> None:
    """Run a model, by its engines where they can run. Inputs with a --shape and no --feed are made up."""
    from passes.cli.source import check_file, read_source
    from passes.execute.timing import time_calls, warm_up
    from passes.formats import origin_of, write_file
    from passes.formats.files.arrays import npz_bytes, string_lengths
    from passes.ir.shape import format_shape
    from passes.manager.plugins import load_installed_plugins, load_plugin
    from passes.trt.serving import FallbackWarning, load

    load_installed_plugins()
    for each in plugin or ():
        load_plugin(each)
    with terminal.progress() as progress, warnings.catch_warnings(action="ignore", category=FallbackWarning):
        progress(f"reading {model}")
        source = read_source(model, reading)
        source.announce_interface()
        key = signature_key(source)
        inputs = _inputs(source, key, feed)
        if output is not None:
            check_file(output, origin_of(source.model).files, force)

        progress("running")
        is_whole = not (reading.inputs or reading.outputs)
        tags = comma_separated(reading.tags)
        path = origin_of(source.model).path or model
        served = load(path if is_whole else source.model, strict=strict, cache_dir=cache_dir, tags=tags)
        signature = served.signatures[key]
        results = signature(**inputs)
        statistics = served.statistics
        rows = [(name, x.dtype, format_shape(x.shape), _preview(x)) for name, x in results.items()]
        terminal.table(["output", "type", "shape", "values"], rows)
        terminal.say(_path_taken(statistics, signature.needs_tensorflow))
        if output is not None:
            write_file(output, npz_bytes(results), force=force)
            for name in string_lengths(results):
                terminal.say(f"note: NumPy strips trailing NUL bytes, so {name!r} holds the strings' lengths")
            terminal.say(f"wrote {output}")
        if repeats:
            progress("timing")
            if statistics.engine_calls:
                served.warm_up({key: [inputs]})
            warm_up(call := functools.partial(signature, **inputs))
            times = time_calls(call, calls=repeats, seconds=_TIMING_SECONDS).wall
            terminal.say(f"warm call: {median(times) * 1e3:.3f} ms, host to host (median of {len(times)})")


def signature_key(source: "InputModel") -> str:
    from passes.formats.meta_graph.signatures import DEFAULT_KEY
    from passes.ir import GraphpassError

    source.require_signatures()
    keys = list(source.model.signatures)
    if len(keys) > 1 and DEFAULT_KEY not in keys:
        raise GraphpassError(f"choose one of the signatures with --signature: {', '.join(keys)}")
    return keys[0] if len(keys) == 1 else DEFAULT_KEY


def _inputs(source: "InputModel", key: str, feed: list[str] | None) -> Mapping[str, Any]:
    from passes.cli.comparing import trials_for
    from passes.ir import GraphpassError

    feeds = source.read_feeds(feed)
    fed, shaped = source.by_key(key, feeds), source.by_key(key, source.shapes)
    lacking = [name for name in source.model.signatures[key].inputs if name not in fed]
    if missing := [name for name in lacking if name not in shaped]:
        raise GraphpassError(
            f"no value for the {'input' if len(missing) == 1 else 'inputs'} {', '.join(map(repr, missing))}: "
            f"give --feed {missing[0]}=FILE.npy, or --shape {missing[0]}=SHAPE for made-up values"
        )
    if lacking:
        terminal.say(f"made-up values for {terminal.abridged(lacking)}")
    return next(trials_for(source, key, feeds, seed=0))[0].feeds


def _preview(array: Any) -> str:
    shown = [repr(item[:20]) if isinstance(item, bytes) else str(item) for item in array.flat[:_SHOWN_VALUES]]
    return " ".join(shown + ["..."] * (array.size > _SHOWN_VALUES))


def _path_taken(statistics: "Statistics", needs_tensorflow: str | None) -> str:
    if not (statistics.engine_calls or statistics.plugin_calls):
        return "\n".join(statistics.reasons) or "the native path ran: this call uses no engine"
    if statistics.fallbacks:
        return f"TensorRT and the native path both ran: {statistics}"
    host = f"inside TensorFlow, as {needs_tensorflow}" if needs_tensorflow else "without TensorFlow"
    return f"TensorRT ran, {host}: {statistics}"
