"""Renders the templates in a pack's defaults, and in its config. What a caller gives is never rendered."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jinja2
import jinja2.meta

from attune.guest.stackstorm.visible.st2common.util.jinja import NONE_MARK, get_jinja_environment
from attune.model.action import Action
from attune.model.errors import AttuneError, RefusedError, shorten
from attune.model.secret_fields import may_hold_secret, texts_in, value_at
from attune.model.subschemas import Path, Schema
from attune.packs.stackstorm.casts import cast

Lookup = Callable[[str, bool], str | None]
"""Gives an entry of the datastore, decrypted if that is asked for."""

_ONE_NAME = re.compile(r"\{\{(\w+)\}\}")


class Sources:
    """What templates can name, besides parameters. It notes whether they have read anything that is secret."""

    def __init__(self, user: str, lookup: Lookup) -> None:
        self.gave_secret = False
        self._lookup = lookup
        self.names: dict[str, Any] = {"st2kv": {"system": _Key(self, ""), "user": _Key(self, f"{user}:")}}

    def entry(self, name: str, decrypt: bool) -> str:
        value = self._lookup(name, decrypt)
        self.gave_secret = self.gave_secret or decrypt
        if decrypt and not value:
            raise RefusedError(f"the datastore has no entry {name!r}. Set it with `attune datastore set --encrypt`.")
        return value or ""


class _Key:
    """`st2kv.system.a.b` is the entry `a.b`."""

    def __init__(self, sources: Sources, prefix: str, name: str = "") -> None:
        self._sources, self._prefix, self._name = sources, prefix, name

    def __getitem__(self, step: object) -> "_Key":
        return _Key(self._sources, self._prefix, f"{self._name}.{step}" if self._name else str(step))

    def __iter__(self) -> Any:
        return iter(str(self))

    def __str__(self) -> str:
        return self._sources.entry(self._prefix + self._name, decrypt=False)

    def __bool__(self) -> bool:
        return bool(str(self))

    def __int__(self) -> int:
        return int(float(self))

    def __float__(self) -> float:
        return float(str(self))

    def _decrypted(self) -> str:
        return self._sources.entry(self._prefix + self._name, decrypt=True)


class _Config(dict[str, Any]):
    """A mapping in the pack's config. It notes which of its places a template reads."""

    def __init__(self, values: dict[str, Any], path: Path = ()) -> None:
        super().__init__(values)
        self._path = path
        self._taken: list[_Config | Path] = []

    def __getitem__(self, name: str) -> Any:
        value, path = super().__getitem__(name), (*self._path, name)
        self._taken.append(inner := _Config(value, path) if isinstance(value, dict) else path)
        return inner if isinstance(inner, _Config) else value

    def _read(self) -> list[Path]:
        """One that was not looked into was used whole."""
        inner = [path for each in self._taken for path in (each._read() if isinstance(each, _Config) else [each])]
        return inner or [self._path]


class Defaults:
    """The parameters of one request: the caller's, and the defaults, each rendered after those that it names."""

    def __init__(self, action: Action, accepted: dict[str, Any], sources: Sources, depth: int) -> None:
        self.values = dict(accepted)
        self.secret: list[Path] = []
        """The places that were made from a secret."""
        self.made_from: dict[str, set[str]] = {}
        """For each default that is a template, all the names that went into it."""
        self._action = action
        self._declared: dict[str, Schema] = action.parameters["properties"]
        self._sources = sources
        self._depth = depth
        self._under_way: list[str] = []

    def fill(self, config: Callable[[], tuple[dict[str, Any], list[Path]]]) -> None:
        """`config` gives the pack's config, and its secret places."""
        self._config = cache(config)
        for name in self._declared:
            self._value(name)
        self.values = {name: value for name, value in self.values.items() if value is not None}

    def _value(self, name: str) -> Any:
        schema = self._declared[name]
        if name not in self.values and "default" in schema:
            if name in self._under_way:
                circle = " and ".join(self._under_way[self._under_way.index(name) :])
                raise RefusedError(f"{self._action.ref}: the defaults of {circle} depend on themselves.")
            self._under_way.append(name)
            value = self._each_text(schema["default"], (name,), schema.get("type") in ("array", "object"))
            self._under_way.pop()
            is_nothing = value == NONE_MARK or (value in ("", "None") and schema.get("type", "string") != "string")
            self.values[name] = None if is_nothing else cast(value, schema, self._depth)
        return self.values.get(name)

    def _each_text(self, value: Any, path: Path, may_keep_type: bool = True) -> Any:
        """One by one, and not as one JSON text, which a quote in a caller's value would break."""
        if isinstance(value, dict):
            named = {self._render(name, path, False): item for name, item in value.items()}
            return {name: self._each_text(item, (*path, name)) for name, item in named.items()}
        if isinstance(value, list):
            return [self._each_text(item, (*path, index)) for index, item in enumerate(value)]
        return self._render(value, path, may_keep_type) if isinstance(value, str) else value

    def _render(self, text: str, path: Path, may_keep_type: bool) -> Any:
        if (parsed := _parsed(text)) is None:
            return text
        template, names = parsed
        stored, hidden = self._config() if "config_context" in names else ({}, [])
        owner, config = str(path[0]), _Config(stored)
        scope = {name: self._value(name) for name in names if name in self._declared}
        is_secret = any(value is not None and self._is_secret(name) for name, value in scope.items())
        self.made_from.setdefault(owner, set()).update(names, *(self.made_from.get(name, ()) for name in names))
        self._sources.gave_secret = False
        try:
            if may_keep_type and (only := _ONE_NAME.fullmatch(text)) and only[1] in scope:
                value = scope[only[1]]
            else:
                value = template.render(self._sources.names | {"config_context": config} | scope)
        except Exception as error:
            if isinstance(error, AttuneError) and not isinstance(error, RefusedError):
                raise
            cause = self._cause(error, is_secret or bool(hidden) or self._sources.gave_secret)
            raise RefusedError(f"{self._action.ref}: the default of {owner!r} cannot be rendered: {cause}") from None
        overlaps = any(tuple(one[: len(two)]) == tuple(two[: len(one)]) for one in config._read() for two in hidden)
        repeats = any(each and each in str(value) for place in hidden for each in texts_in(value_at(stored, place)))
        if is_secret or self._sources.gave_secret or overlaps or repeats:
            self.secret.append(path)
        return value

    def _cause(self, error: Exception, may_quote_a_secret: bool) -> str:
        if lacking := re.search(r"_Config object' has no (?:attribute|element) (.*)", str(error)):
            return f"the config has no {lacking[1]}. Set it with `attune pack config {self._action.pack} FILE`."
        is_safe = not may_quote_a_secret or isinstance(error, (RefusedError, jinja2.UndefinedError))
        return shorten(str(error), 300) if is_safe else type(error).__name__

    def _is_secret(self, name: str) -> bool:
        return any(path[0] == name for path in self.secret) or may_hold_secret(self._action.parameters, [name])


def resolve_config(stored: Any, schema: Schema, sources: Sources, path: tuple[str | int, ...] = ()) -> Any:
    """Only what names the datastore is taken for a template, since a password may look like one."""
    if isinstance(stored, dict):
        return {name: resolve_config(item, schema, sources, (*path, name)) for name, item in stored.items()}
    if isinstance(stored, list):
        return [resolve_config(item, schema, sources, (*path, index)) for index, item in enumerate(stored)]
    if not isinstance(stored, str) or "st2kv" not in stored or (parsed := _parsed(stored)) is None:
        return stored
    # A secret key needs no `decrypt_kv`.
    if may_hold_secret(schema, path) and re.fullmatch(r"\{\{ *st2kv[\w.]+ *\}\}", stored):
        parsed = _parsed(stored.replace("}}", " | decrypt_kv }}")) or parsed
    try:
        return parsed[0].render(sources.names)
    except (jinja2.TemplateError, RefusedError, ValueError, TypeError) as error:
        cause = error if isinstance(error, RefusedError) else f"its template raised {type(error).__name__}."
        raise RefusedError(f"The config key {'.'.join(map(str, path))!r} cannot be resolved: {cause}") from None


def _parsed(text: str) -> tuple[jinja2.Template, list[str]] | None:
    """With the names that it uses. None for what is no template, or does not parse as one."""
    return _compiled(text) if "{{" in text or "{%" in text else None


@lru_cache(1024)
def _compiled(text: str) -> tuple[jinja2.Template, list[str]] | None:
    try:
        tree = _environment().parse(text)
    except jinja2.TemplateSyntaxError:
        return None
    try:
        return _environment().from_string(text), sorted(jinja2.meta.find_undeclared_variables(tree))
    except jinja2.TemplateSyntaxError as error:
        raise RefusedError(f"The pack's template {shorten(text)!r} cannot be used: {error.message}") from None


@cache
def _environment() -> jinja2.Environment:
    environment = get_jinja_environment()
    environment.filters["decrypt_kv"] = _Key._decrypted
    return environment
