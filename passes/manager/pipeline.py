"""Ordered passes, composed from text or in code."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from passes.ir import GraphpassError, Model
from passes.ir.errors import suggestion
from passes.manager import registry, syntax
from passes.manager.context import Hook
from passes.manager.execution import execute
from passes.manager.items import Group, Item, Step, resolve, steps_of, text_of
from passes.manager.options import checked_options
from passes.manager.report import Report


class Pipeline:
    """An immutable sequence of passes. It prints as text that `parse` reads back.

    A part is pipeline text, another pipeline, a registered function or rule, or an instance of a
    registered dataclass. Named pipelines are expanded, so edits reach the passes inside them.
    """

    def __init__(self, *parts: Any) -> None:
        self._items = tuple(item for part in parts for item in _items_of(part))

    @classmethod
    def parse(cls, text: str) -> Pipeline:
        """The same as `Pipeline(text)`."""
        return cls(text)

    @classmethod
    def built_in(cls, text: str) -> Pipeline:
        """For graphpass's own text, in which a user's pass must not stand in for a built-in of its name."""
        return cls(*resolve(syntax.parse(text), built_in_first=True))

    def __str__(self) -> str:
        return text_of(self._items)

    def __repr__(self) -> str:
        return f"Pipeline({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def insert_before(self, name: str, *parts: Any) -> Pipeline:
        """With the parts before every occurrence of the named pass."""
        return self._edited(name, lambda step: Pipeline(*parts, step))

    def insert_after(self, name: str, *parts: Any) -> Pipeline:
        """With the parts after every occurrence of the named pass."""
        return self._edited(name, lambda step: Pipeline(step, *parts))

    def replace(self, name: str, *parts: Any) -> Pipeline:
        """With the parts in place of every occurrence of the named pass."""
        return self._edited(name, lambda step: Pipeline(*parts))

    def remove(self, name: str) -> Pipeline:
        """Without any occurrence of the named pass."""
        return self.replace(name)

    def repeat(self, max_rounds: int | None = None) -> Pipeline:
        """Run again until a round changes nothing."""
        return self._grouped("repeat", {"max-rounds": max_rounds})

    def only_if(self, check: Any = None, *, has_op: str | Sequence[str] | None = None) -> Pipeline:
        """Run only if a registered condition holds, or if the model has one of the ops."""
        return self._grouped("if", {"check": check and registry.name_of(check), "has-op": has_op})

    def unless(self, check: Any = None, *, has_op: str | Sequence[str] | None = None) -> Pipeline:
        """The opposite of `only_if`."""
        return self._grouped("unless", {"check": check and registry.name_of(check), "has-op": has_op})

    def definitions(self) -> list[registry.PassDefinition]:
        """Of each pass, in the order of the text."""
        return [step.definition for step in steps_of(self._items)]

    def check_order(self) -> None:
        """Raise unless each pass's `after` and `before` hold. `run` starts with this."""
        definitions = self.definitions()
        for position, definition in enumerate(definitions):
            Pipeline(*definition.requires)
            # A built-in pass speaks of built-in passes only.
            names = [each.name if each.is_built_in >= definition.is_built_in else "" for each in definitions]
            for word, others, side in (
                ("after", definition.after, names[:position]),
                ("before", definition.before, names[position + 1 :]),
            ):
                for other in others:
                    if other in names and other not in side:
                        raise GraphpassError(f"the pass {definition.name!r} must come {word} {other!r}")

    def run(self, model: Model, *, hooks: Sequence[Hook] = ()) -> Report:
        """Edit the model in place. After a PassError it may be half edited."""
        if not isinstance(model, Model):
            raise GraphpassError(
                f"Pipeline.run takes a Model, not a {type(model).__name__}: read it with passes.load, "
                "or give a GraphDef to passes.optimize"
            )
        self.check_order()
        return execute(self._items, model, hooks)

    def _grouped(self, keyword: str, options: dict[str, Any]) -> Pipeline:
        given = {key: value for key, value in options.items() if value is not None}
        # Through text, so that nothing can be built that would not parse back.
        return Pipeline(str(Group.of(keyword, given, self._items)))

    def _edited(self, name: str, edit: Callable[[Step], Pipeline]) -> Pipeline:
        names = {definition.name for definition in self.definitions()}
        if name.removeprefix(registry.BUILT_IN) not in names:
            raise GraphpassError(f"the pipeline has no pass {name!r}.{suggestion(name, names)}")

        def edited(item: Item) -> Pipeline:
            if isinstance(item, Group):
                return Pipeline(dataclasses.replace(item, items=Pipeline(*map(edited, item.items))._items))
            return edit(item) if name in (item.definition.name, item.definition.key) else Pipeline(item)

        return Pipeline(*map(edited, self._items))


def _items_of(part: Any) -> tuple[Item, ...]:
    if isinstance(part, Pipeline):
        return part._items
    if isinstance(part, Step | Group):
        return (part,)
    if isinstance(part, str):
        return resolve(syntax.parse(part))
    is_instance = registry.is_registered(type(part))
    definition = registry.find_pass(registry.name_of(type(part) if is_instance else part))
    declared = definition.options
    values = {key: getattr(part, key.replace("-", "_")) for key in declared} if is_instance else {}
    chosen = {key: value for key, value in values.items() if value != declared[key].default}
    return (Step(definition, checked_options(definition.name, chosen, declared)),)
