"""Passes and pipelines by name."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from passes.ir import GraphpassError, Model
from passes.ir.errors import suggestion
from passes.manager.context import Context
from passes.manager.rules import Rule, apply_rules

_T = TypeVar("_T")

NAME = re.compile(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*")
REQUIRED: Any = inspect.Parameter.empty
# Importing these registers their passes. Those of passes.core are found by file name.
_OTHER_BUILT_INS = ("passes.tpu_partition", "passes.trt.tftrt.restore")


@dataclass(frozen=True)
class Option:
    """`kind` is bool, int, float, str or tuple[str, ...]."""

    kind: Any
    default: Any


@dataclass(frozen=True)
class PassDefinition:
    name: str
    doc: str
    options: Mapping[str, Option]
    run: Callable[[Model, Context, Mapping[str, Any]], None]
    # Passes that must come earlier, or later, where a pipeline has them.
    after: tuple[str, ...] = ()
    before: tuple[str, ...] = ()


@dataclass(frozen=True)
class PipelineDefinition:
    name: str
    doc: str
    text: str


_definitions: dict[str, PassDefinition | PipelineDefinition] = {}


def register_pass(
    name: str, *, after: tuple[str, ...] = (), before: tuple[str, ...] = ()
) -> Callable[[_T], _T]:
    """Register a pass, which is one of:

    - a function of the model and, if it wants one, a `context`; its keyword-only parameters are options;
    - a dataclass with such a `run` method; its fields are options;
    - a rule.
    """

    def register(implementation: _T) -> _T:
        _add(dataclasses.replace(define_pass(name, implementation), after=after, before=before))
        return implementation

    return register


def register_pipeline(name: str, text: str, doc: str = "") -> None:
    """Give pipeline text a name."""
    _add(PipelineDefinition(name, doc, text))


def define_pass(name: str, implementation: Any) -> PassDefinition:
    if isinstance(implementation, Rule):
        doc = inspect.getdoc(implementation.function) or ""
        return PassDefinition(
            name, doc, {}, lambda model, context, _: apply_rules(model, [implementation], context)
        )

    is_class = inspect.isclass(implementation)
    hints = typing.get_type_hints(implementation)
    options = {
        parameter.name.replace("_", "-"): Option(
            hints.get(parameter.name, type(parameter.default)), parameter.default
        )
        for parameter in inspect.signature(implementation).parameters.values()
        if is_class or (parameter.kind is parameter.KEYWORD_ONLY and parameter.name != "context")
    }
    wants_context = (
        "context" in inspect.signature(implementation.run if is_class else implementation).parameters
    )

    def run(model: Model, context: Context, chosen: Mapping[str, Any]) -> None:
        keywords = {key.replace("-", "_"): value for key, value in chosen.items()}
        bound = implementation(**keywords).run if is_class else functools.partial(implementation, **keywords)
        bound(model, **({"context": context} if wants_context else {}))

    return PassDefinition(name, inspect.getdoc(implementation) or "", options, run)


def find(name: str) -> PassDefinition | PipelineDefinition:
    if name not in _definitions and name in _core_modules():
        importlib.import_module(_core_modules()[name])
    if name not in _definitions and name not in all_definitions():
        raise GraphpassError(f"there is no pass or pipeline {name!r}.{suggestion(name, _definitions)}")
    return _definitions[name]


def all_definitions() -> dict[str, PassDefinition | PipelineDefinition]:
    for module in (*_core_modules().values(), *_OTHER_BUILT_INS):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not module.startswith(error.name or "?"):
                raise
    return dict(sorted(_definitions.items()))


@functools.cache
def _core_modules() -> dict[str, str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parents[1] / "core")])
    return {each.name.replace("_", "-"): f"passes.core.{each.name}" for each in modules}


def _add(definition: PassDefinition | PipelineDefinition) -> None:
    if not NAME.fullmatch(definition.name) or definition.name == "repeat":
        raise GraphpassError(
            f"{definition.name!r} cannot name a pass: use lower-case words joined by hyphens"
        )
    if definition.name in _definitions:
        raise GraphpassError(f"a pass or pipeline named {definition.name!r} is already registered")
    _definitions[definition.name] = definition
