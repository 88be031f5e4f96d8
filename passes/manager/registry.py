"""Passes and pipelines by name."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from passes.ir import GraphpassError, Model
from passes.ir.errors import suggestion
from passes.manager.context import Context
from passes.manager.options import Option
from passes.manager.plugins import load_installed_plugins
from passes.manager.rules import Rule, apply_rules

_T = TypeVar("_T")

NAME = re.compile(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*")
_KEYWORDS = ("repeat", "if", "unless")
# Importing these registers their passes, the most used first. Those of passes.core are found by file name.
_OTHER_BUILT_INS = (
    "passes.trt.conversion.pipeline",
    "passes.tpu_partition",
    "passes.stablehlo",
    "passes.trt.tftrt",
    "passes.trt.tuning",
)


@dataclass(frozen=True)
class PassDefinition:
    name: str
    doc: str
    options: Mapping[str, Option]
    run: Callable[[Model, Context, Mapping[str, Any]], object]
    # Passes that must come earlier, or later, where a pipeline has them.
    after: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    # Passes that run first, unless they have run already.
    requires: tuple[str, ...] = ()
    # Where it was registered.
    module: str = ""
    implementation: Any = None


@dataclass(frozen=True)
class PipelineDefinition:
    name: str
    doc: str
    text: str
    module: str = ""


_definitions: dict[str, PassDefinition | PipelineDefinition] = {}
_conditions: dict[str, Callable[[Model], bool]] = {}
# What was registered under each name, so that code can refer to a pass or a condition as an object.
_implementations: list[tuple[Any, str]] = []


def register_pass(
    name: str, *, after: tuple[str, ...] = (), before: tuple[str, ...] = (), requires: tuple[str, ...] = ()
) -> Callable[[_T], _T]:
    """Register a pass, which is one of:

    - a function of the model and, if it wants one, a `context`; its keyword-only parameters are options;
    - a dataclass with such a `run` method; its fields are options;
    - a rule; its keyword-only parameters that default to a number, a bool or text are options.

    `after` and `before` name passes that must run earlier, or later, in a pipeline that has them.
    `requires` names passes or pipelines that are run just before this one, unless they have run already.
    """
    _check_name(name)
    module = _calling_module()

    def register(implementation: _T) -> _T:
        _add(
            dataclasses.replace(
                _define_pass(name, implementation),
                after=_names(after),
                before=_names(before),
                requires=_names(requires),
                module=module,
                implementation=implementation,
            )
        )
        _implementations.append((implementation, name))
        return implementation

    return register


def register_pipeline(name: str, text: str, doc: str = "") -> None:
    """Give pipeline text a name."""
    _check_name(name)
    _add(PipelineDefinition(name, doc, text, _calling_module()))


def register_condition(name: str) -> Callable[[Callable[[Model], bool]], Callable[[Model], bool]]:
    """Register a test of the model, for `if{check=NAME}(...)` and `Pipeline.only_if`."""
    _check_name(name)

    def register(condition: Callable[[Model], bool]) -> Callable[[Model], bool]:
        if _conditions.setdefault(name, condition) is not condition:
            raise GraphpassError(f"a condition named {name!r} is already registered")
        _implementations.append((condition, name))
        return condition

    return register


def _define_pass(name: str, implementation: Any) -> PassDefinition:
    if isinstance(implementation, Rule):
        return _define_rule(name, implementation)

    is_class = inspect.isclass(implementation)
    hints = typing.get_type_hints(implementation)
    options = {
        parameter.name.replace("_", "-"): Option.declare(
            parameter.name, hints.get(parameter.name, type(parameter.default)), parameter.default
        )
        for parameter in inspect.signature(implementation).parameters.values()
        if is_class or (parameter.kind is parameter.KEYWORD_ONLY and parameter.name != "context")
    }
    wants_context = (
        "context" in inspect.signature(implementation.run if is_class else implementation).parameters
    )

    def run(model: Model, context: Context, chosen: Mapping[str, Any]) -> object:
        keywords = _keywords(chosen)
        bound = implementation(**keywords).run if is_class else functools.partial(implementation, **keywords)
        return bound(model, **({"context": context} if wants_context else {}))

    return PassDefinition(name, inspect.getdoc(implementation) or "", options, run)


def _define_rule(name: str, rule: Rule) -> PassDefinition:
    options = {
        parameter.name.replace("_", "-"): Option(type(parameter.default), parameter.default)
        for parameter in inspect.signature(rule.function).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY and type(parameter.default) in (bool, int, float, str)
    }

    def run(model: Model, context: Context, chosen: Mapping[str, Any]) -> None:
        apply_rules(model, [rule.bind(**_keywords(chosen))], context)

    return PassDefinition(name, inspect.getdoc(rule.function) or "", options, run)


def _names(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}


def find(name: str) -> PassDefinition | PipelineDefinition:
    if name not in _definitions and name in _core_modules():
        importlib.import_module(_core_modules()[name])
    for module in _OTHER_BUILT_INS:
        if name not in _definitions:
            importlib.import_module(module)
    if name not in _definitions and name not in all_definitions():
        raise GraphpassError(f"there is no pass or pipeline {name!r}.{suggestion(name, _definitions)}")
    return _definitions[name]


def find_pass(name: str) -> PassDefinition:
    if not isinstance(definition := find(name), PassDefinition):
        raise GraphpassError(f"{name!r} is a pipeline, not a pass")
    return definition


def find_condition(name: str) -> Callable[[Model], bool]:
    if name not in _conditions:
        all_definitions()
    if name not in _conditions:
        raise GraphpassError(f"there is no condition {name!r}.{suggestion(name, _conditions)}")
    return _conditions[name]


def is_registered(implementation: Any) -> bool:
    return any(each is implementation for each, _ in _implementations)


def name_of(implementation: Any) -> str:
    """The name that a pass or a condition was registered under. A name stands for itself."""
    if isinstance(implementation, str):
        return implementation
    for each, name in _implementations:
        if each is implementation:
            return name
    raise GraphpassError(
        f"{getattr(implementation, '__name__', implementation)!r} has no name for pipeline text: "
        "decorate it with register_pass or register_condition"
    )


def all_definitions() -> dict[str, PassDefinition | PipelineDefinition]:
    for module in (*_core_modules().values(), *_OTHER_BUILT_INS):
        importlib.import_module(module)
    load_installed_plugins()
    return dict(sorted(_definitions.items()))


def built_in_definitions() -> dict[str, PassDefinition | PipelineDefinition]:
    return {name: each for name, each in all_definitions().items() if each.module.startswith("passes.")}


def _calling_module() -> str:
    """The module that called the caller."""
    return str(sys._getframe(2).f_globals.get("__name__", ""))


@functools.cache
def _core_modules() -> dict[str, str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parents[1] / "core")])
    return {each.name.replace("_", "-"): f"passes.core.{each.name}" for each in modules}


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name) or name in _KEYWORDS:
        raise GraphpassError(f"{name!r} cannot name a pass: use lower-case words joined by hyphens")


def _add(definition: PassDefinition | PipelineDefinition) -> None:
    # A built-in pass keeps its name even while it has yet to be imported.
    if (module := _core_modules().get(definition.name)) and module not in sys.modules:
        importlib.import_module(module)
    if definition.name in _definitions:
        raise GraphpassError(f"a pass or pipeline named {definition.name!r} is already registered")
    _definitions[definition.name] = definition
