"""Passes and pipelines by name.

A user's name hides a built-in one, so that a release which adds a pass breaks no program. `builtin:NAME`
always means the built-in.
"""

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
BUILT_IN = "builtin:"
# The names of the first release, which no program can have registered and none may hide.
_RESERVED = frozenset(
    """bind-inputs canonicalize-tpu convert-layout cse default extract fast-math fold-constants fold-scales
    fold-shapes fold-with-tensorflow freeze-variables hoist-invariants inline lower-tpu merge-dilations
    merge-functions merge-pads partition-tpu prune relax-arithmetic remove-identities restore-tftrt set-shapes
    simplify-arithmetic simplify-branches simplify-control simplify-functions simplify-joins simplify-layout
    simplify-reshapes simplify-slices strip-debug strip-devices ungroup-convolutions
    validate-tpu""".split()  # noqa: SIM905
)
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

    @property
    def key(self) -> str:
        return key_of(self.name, self.module)

    @property
    def is_built_in(self) -> bool:
        return self.key != self.name


@dataclass(frozen=True)
class PipelineDefinition:
    name: str
    doc: str
    text: str
    module: str = ""


# The keys of the built-ins start with `builtin:`.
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
        _implementations.append((implementation, key_of(name, module)))
        return implementation

    return register


def register_pipeline(name: str, text: str, doc: str = "") -> None:
    """Give pipeline text a name."""
    _check_name(name)
    _add(PipelineDefinition(name, doc, text, _calling_module()))


def register_condition(name: str) -> Callable[[Callable[[Model], bool]], Callable[[Model], bool]]:
    """Register a test of the model, for `if{check=NAME}(...)` and `Pipeline.only_if`."""
    _check_name(name)
    key = key_of(name, _calling_module())

    def register(condition: Callable[[Model], bool]) -> Callable[[Model], bool]:
        if _conditions.setdefault(key, condition) is not condition:
            raise GraphpassError(f"a condition named {name!r} is already registered")
        _implementations.append((condition, key))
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


def key_of(name: str, module: str) -> str:
    """The name that cannot be mistaken for another's, given where it was registered."""
    return BUILT_IN + name if module.startswith("passes.") else name


def shown(key: str, *, is_condition: bool = False) -> str:
    """A key as pipeline text has it: with `builtin:` only if a user's name hides it."""
    name = key.removeprefix(BUILT_IN)
    return key if name in (_conditions if is_condition else _definitions) else name


def _look_up(table: Mapping[str, object], kind: str, name: str, built_in_first: bool) -> str:
    """The key of a name. Modules are imported only until it is found."""
    bare = name.removeprefix(BUILT_IN)
    key = BUILT_IN + bare
    if name == bare and not built_in_first and name not in _RESERVED:
        if name not in table:
            load_installed_plugins()
        if name in table:
            return name
    own = [_core_modules()[bare]] if bare in _core_modules() else []
    for module in (*own, *_OTHER_BUILT_INS, *_core_modules().values()):
        if key not in table:
            importlib.import_module(module)
    if key in table:
        return key
    load_installed_plugins()
    if name not in table:
        known = {each.removeprefix(BUILT_IN) for each in table}
        raise GraphpassError(f"there is no {kind} {name!r}.{suggestion(bare, sorted(known - {bare}))}")
    return name


def find(name: str, *, built_in_first: bool = False) -> PassDefinition | PipelineDefinition:
    return _definitions[_look_up(_definitions, "pass or pipeline", name, built_in_first)]


def find_pass(name: str) -> PassDefinition:
    if not isinstance(definition := find(name), PassDefinition):
        raise GraphpassError(f"{name!r} is a pipeline, not a pass")
    return definition


def condition_key(name: str, *, built_in_first: bool = False) -> str:
    return _look_up(_conditions, "condition", name, built_in_first)


def find_condition(name: str) -> Callable[[Model], bool]:
    return _conditions[condition_key(name)]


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
    return dict(sorted((shown(key), each) for key, each in _definitions.items()))


def built_in_definitions() -> dict[str, PassDefinition | PipelineDefinition]:
    return {each.name: each for each in all_definitions().values() if each.module.startswith("passes.")}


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
    key = key_of(definition.name, definition.module)
    if key in _definitions or key in _RESERVED:
        raise GraphpassError(f"a pass or pipeline named {definition.name!r} is already registered")
    _definitions[key] = definition
