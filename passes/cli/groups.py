"""Options that several commands share, declared once as the fields of a dataclass."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: each dataclass parameter is replaced by that class's fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation
        for name, each in parameters.items()
        if dataclasses.is_dataclass(each.annotation)
    }
    own = [each for name, each in parameters.items() if name not in groups]
    shared = [each for group in groups.values() for each in inspect.signature(group).parameters.values()]

    def flat(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        command(**values)

    flat.__doc__ = command.__doc__
    flat.__annotations__ = {each.name: each.annotation for each in own + shared}
    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in own + shared]
    flat.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return flat


def comma_separated(texts: Iterable[str] | None) -> list[str] | None:
    """The items of a repeatable option that also takes `A,B`. None if it was not given."""
    if not texts:
        return None
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]
