"""Typer converts each value with Pydantic, whose import is a fifth of a command's time. Text needs no converting."""

from functools import partial
from typing import Any, get_type_hints

from typer.core import TyperCommand, TyperGroup

_TEXT = (str, str | None, list[str] | None)


class _PassingText:
    def parse_args(self: Any, ctx: Any, args: list[str]) -> list[str]:
        types = get_type_hints(self.callback)
        for each in self.get_params(ctx):
            each.process_value = partial(_processed, each.process_value, types.get(each.name) in _TEXT, each.required)
        return super().parse_args(ctx, args)  # type: ignore[misc,no-any-return]


class Command(_PassingText, TyperCommand):
    pass


class Group(_PassingText, TyperGroup):
    pass


def _processed(convert: Any, is_text: bool, is_required: bool, context: Any, value: Any) -> Any:
    needs_nothing = not is_required if value is None else is_text
    return value if needs_nothing else convert(context, value)
