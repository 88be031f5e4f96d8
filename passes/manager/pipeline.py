"""Ordered passes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from passes.ir import GraphpassError, Model
from passes.ir.collector import collector_paused
from passes.ir.errors import suggestion
from passes.manager import registry, syntax
from passes.manager.context import Context, Hook, PassRecord
from passes.manager.registry import Option, PassDefinition, PipelineDefinition
from passes.manager.report import Report, count_ops

_REPEAT_OPTIONS = {"max-rounds": Option(int, 10)}


@dataclass(frozen=True)
class Step:
    """A pass with its options."""

    definition: PassDefinition
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return self.definition.name + syntax.format_options(self.options)


@dataclass(frozen=True)
class Repeat:
    """Runs its items until a round changes nothing."""

    items: tuple[Item, ...]
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return f"repeat{syntax.format_options(self.options)}({','.join(map(str, self.items))})"


Item: TypeAlias = Step | Repeat


class Pipeline:
    """An immutable sequence of passes. It prints as text that `parse` reads back."""

    def __init__(self, items: tuple[Item, ...]) -> None:
        self._items = items

    @classmethod
    def parse(cls, text: str) -> Pipeline:
        return cls(_resolve(syntax.parse(text)))

    def __str__(self) -> str:
        return ",".join(map(str, self._items))

    def run(self, model: Model, *, hooks: Sequence[Hook] = ()) -> Report:
        """Edit the model in place."""
        run = _Run(model, Report(str(self), count_ops(model)), hooks)
        with collector_paused():
            run.items(self._items)
        run.report.ops_after = count_ops(model)
        return run.report


class _Run:
    def __init__(self, model: Model, report: Report, hooks: Sequence[Hook]) -> None:
        self.model, self.report, self.hooks = model, report, hooks
        # The model's version when each step last ran without changing it; running it again would be futile.
        self._settled: dict[str, int] = {}

    def items(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Repeat):
                self._repeat(item)
            elif self._settled.get(str(item)) != self.model.version:
                self._step(item)

    def _repeat(self, repeat: Repeat) -> None:
        for _ in range(repeat.options.get("max-rounds", _REPEAT_OPTIONS["max-rounds"].default)):
            version = self.model.version
            self.items(repeat.items)
            if self.model.version == version:
                return

    def _step(self, step: Step) -> None:
        model, name = self.model, str(step)
        for hook in self.hooks:
            hook.before_pass(model, name)
        record, version, start = PassRecord(name, model.node_count), model.version, time.perf_counter()
        try:
            step.definition.run(model, Context(model, record, self.hooks), step.options)
        except Exception as error:
            for hook in self.hooks:
                hook.on_failure(model, name, error)
            error.add_note(f"in pass {name}")
            raise
        record.seconds = time.perf_counter() - start
        record.nodes_after, record.changed = model.node_count, model.version != version
        if not record.changed:
            self._settled[name] = version
        self.report.passes.append(record)
        for hook in self.hooks:
            hook.after_pass(model, record)


def _resolve(calls: Sequence[syntax.Call]) -> tuple[Item, ...]:
    items: list[Item] = []
    for call in calls:
        if call.name == "repeat":
            items.append(Repeat(_resolve(call.children or ()), _checked(call, _REPEAT_OPTIONS)))
            continue
        definition = registry.find(call.name)
        if call.children is not None:
            raise GraphpassError(f"{call.name!r} takes no passes in parentheses; options go in braces")
        if isinstance(definition, PipelineDefinition):
            _checked(call, {})
            items += _resolve(syntax.parse(definition.text))
        else:
            items.append(Step(definition, _checked(call, definition.options)))
    return tuple(items)


def _checked(call: syntax.Call, declared: Mapping[str, Option]) -> dict[str, Any]:
    options = {}
    for key, text in call.options.items():
        if key not in declared:
            raise GraphpassError(f"{call.name!r} has no option {key!r}.{suggestion(key, declared)}")
        kind = declared[key].kind
        try:
            if kind is bool:
                options[key] = {"true": True, "false": False}[str(text).lower()]
            elif kind in (int, float, str):
                options[key] = kind(text if isinstance(text, str) else None)
            else:
                options[key] = (text,) if isinstance(text, str) else text
        except (KeyError, TypeError, ValueError):
            raise GraphpassError(
                f"option {key!r} of {call.name!r} takes {kind.__name__}, not {text!r}"
            ) from None
    for key, option in declared.items():
        if option.default is registry.REQUIRED and key not in options:
            raise GraphpassError(f"{call.name!r} needs the option {key!r}")
    return options
