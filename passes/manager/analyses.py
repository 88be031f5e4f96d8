"""Analyses: functions of a model, asked for by name and cached until the model changes."""

from collections.abc import Callable
from typing import Any, TypeVar

from passes.ir import GraphpassError, Model
from passes.ir.errors import suggestion
from passes.manager.plugins import load_installed_plugins
from passes.ops.flops import count_flops

_F = TypeVar("_F", bound=Callable[[Model], Any])

_analyses: dict[str, Callable[[Model], Any]] = {"flops": count_flops}


def register_analysis(name: str) -> Callable[[_F], _F]:
    """Register a function that takes a model, leaves it as it is and returns anything."""
    if not isinstance(name, str):
        raise GraphpassError('an analysis needs a name: write @register_analysis("my-analysis")')

    def register(analysis: _F) -> _F:
        if _analyses.setdefault(name, analysis) is not analysis:
            raise GraphpassError(f"an analysis named {name!r} is already registered")
        return analysis

    return register


def analyze(model: Model, name: str) -> Any:
    """The result of an analysis, computed again only if the model has changed. Do not edit the result.

    Shapes are inferred first. `"flops"` is built in, and gives a `passes.ops.FlopCounts`.
    """
    if name not in _analyses:
        load_installed_plugins()
    if name not in _analyses:
        raise GraphpassError(f"there is no analysis {name!r}.{suggestion(name, _analyses)}")
    model.pin_signatures()
    version = model.version
    if name not in model.analyses or model.analyses[name][0] != version:
        for graph in model.graphs:
            graph.update_shapes()
        result = _analyses[name](model)
        if model.version != version:
            raise GraphpassError(f"the analysis {name!r} changed the model, which only a pass may do")
        model.analyses[name] = version, result
    return model.analyses[name][1]
