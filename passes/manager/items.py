"""The parts of a pipeline, checked against the registry."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from passes.ir import GraphpassError, Model
from passes.manager import registry, syntax
from passes.manager.options import Option, checked_options
from passes.manager.registry import PassDefinition, PipelineDefinition

DEFAULT_ROUNDS = 10

_CONDITION_OPTIONS = {"has-op": Option(tuple[str, ...], ()), "check": Option(str, None)}
_GROUP_OPTIONS = {
    "repeat": {"max-rounds": Option(int, DEFAULT_ROUNDS)},
    "if": _CONDITION_OPTIONS,
    "unless": _CONDITION_OPTIONS,
}


@dataclass(frozen=True)
class Step:
    """A pass with its options."""

    definition: PassDefinition
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return registry.shown(self.definition.key) + syntax.format_options(self.options)


@dataclass(frozen=True)
class Group:
    """`repeat` runs its items until a round changes nothing; `if` and `unless` run them on a condition."""

    keyword: str
    options: Mapping[str, Any]
    items: tuple[Item, ...]

    @classmethod
    def of(
        cls, keyword: str, given: Mapping[str, Any], items: tuple[Item, ...], built_in_first: bool = False
    ) -> Group:
        options = checked_options(keyword, given, _GROUP_OPTIONS[keyword])
        if options.get("max-rounds", 1) < 1:
            raise GraphpassError("option 'max-rounds' of 'repeat' must be at least 1")
        if keyword != "repeat" and len(options) != 1:
            raise GraphpassError(f"{keyword!r} needs one condition: {{has-op=[A,B]}} or {{check=NAME}}")
        if "check" in options:
            options["check"] = registry.condition_key(options["check"], built_in_first=built_in_first)
        return cls(keyword, options, items)

    def applies_to(self, model: Model) -> bool:
        if "check" in self.options:
            holds = bool(registry.find_condition(self.options["check"])(model))
        else:
            holds = any(graph.find(*self.options["has-op"]) for graph in model.graphs)
        return holds == (self.keyword == "if")

    def __str__(self) -> str:
        options = dict(self.options)
        if "check" in options:
            options["check"] = registry.shown(options["check"], is_condition=True)
        return f"{self.keyword}{syntax.format_options(options)}({text_of(self.items)})"


Item: TypeAlias = Step | Group


def text_of(items: Sequence[Item]) -> str:
    return ",".join(map(str, items))


def steps_of(items: Sequence[Item]) -> Iterator[Step]:
    """Every step, in the order of the text."""
    for item in items:
        yield from steps_of(item.items) if isinstance(item, Group) else [item]


def resolve(
    calls: Sequence[syntax.Call], within: tuple[str, ...] = (), *, built_in_first: bool = False
) -> tuple[Item, ...]:
    """Look the names up, and expand named pipelines. `within` lists those being expanded."""
    items: list[Item] = []
    for call in calls:
        if call.name in _GROUP_OPTIONS:
            if call.children is None:
                raise GraphpassError(f"{call.name!r} needs passes in parentheses: {call.name}(a,b)")
            children = resolve(call.children, within, built_in_first=built_in_first)
            items.append(Group.of(call.name, call.options, children, built_in_first))
            continue
        definition = registry.find(call.name, built_in_first=built_in_first)
        if call.children is not None:
            raise GraphpassError(f"{call.name!r} takes no passes in parentheses; options go in braces")
        if isinstance(definition, PipelineDefinition):
            if (key := registry.key_of(definition.name, definition.module)) in within:
                raise GraphpassError(f"the pipeline {call.name!r} contains itself")
            checked_options(call.name, call.options, {})
            items += resolve(
                syntax.parse(definition.text), (*within, key), built_in_first=key != definition.name
            )
        else:
            items.append(Step(definition, checked_options(call.name, call.options, definition.options)))
    return tuple(items)
