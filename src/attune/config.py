"""The settings: defaults, then a YAML file, then `ATTUNE__SECTION__KEY` variables."""

import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from attune.model.action import Schema
from attune.model.errors import RefusedError
from attune.model.limits import Limits
from attune.model.scalars import Unquoted, typed

_PREFIX = "ATTUNE__"
_DEPTH = 16
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(i?)B?|B)", re.IGNORECASE)

_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"type": ["string", "null"]}
_FOLDER_NAME = _TEXT | {
    "pattern": r"^[^/.\x00-\x1f][^/\x00-\x1f]{0,99}$",
    "description": "a name that a folder can have.",
}
_COUNT = {"type": "integer", "minimum": 1}
_PORT = {"type": "integer", "minimum": 0, "maximum": 65535}
_PERIOD = {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9}
_WAIT = {"type": "number", "minimum": 0, "maximum": 10**9}


def _setting(schema: Schema, default: Any = None) -> Any:
    if callable(default):
        return field(default_factory=default, metadata=schema)
    return field(default=default, metadata=schema)


@dataclass(frozen=True)
class DatabaseSettings:
    url: str | None = _setting(_OPTIONAL_TEXT)
    max_connections: int = _setting(_COUNT, 20)


@dataclass(frozen=True)
class MessageQueueSettings:
    url: str | None = _setting(_OPTIONAL_TEXT)
    exchange: str = _setting(_TEXT, "attune.executions")


@dataclass(frozen=True)
class WorkerSettings:
    name: str = _setting(_FOLDER_NAME, socket.gethostname)
    host: str = _setting(_TEXT, socket.gethostname)
    port: int | None = _setting(_PORT)
    worker_type: str = _setting({"type": "string", "enum": ["Local", "Remote", "Container"]}, "Local")
    runtime_id: int | None = _setting({"type": "integer"})
    labels: dict[str, str] = _setting({"type": "object", "additionalProperties": _TEXT}, dict)
    max_concurrent_tasks: int = _setting(_COUNT, 10)
    heartbeat_interval: float = _setting(_PERIOD, 30)
    task_timeout: float = _setting(_PERIOD, 300)
    shutdown_grace: float = _setting(_WAIT, 30)
    kill_grace: float = _setting(_WAIT, 5)
    passthrough_env: list[str] = _setting({"type": "array", "items": _TEXT}, list)


@dataclass(frozen=True)
class ArtifactSettings:
    base_dir: str = _setting(_TEXT, "artifacts")
    retention_days: float = _setting({"type": "number", "minimum": 0, "maximum": 100_000}, 30)
    encrypt: bool = _setting({"type": "boolean"}, False)


@dataclass(frozen=True, repr=False)
class SecuritySettings:
    encryption_key: str | None = _setting(_OPTIONAL_TEXT | {"secret": True})


@dataclass(frozen=True)
class ServerSettings:
    host: str = _setting(_TEXT, "127.0.0.1")
    port: int = _setting(_PORT, 8750)


@dataclass(frozen=True)
class ClientSettings:
    url: str | None = _setting(_OPTIONAL_TEXT)


@dataclass(frozen=True)
class Settings:
    home: Path
    file: Path | None = None
    database: DatabaseSettings = field(default_factory=DatabaseSettings)
    message_queue: MessageQueueSettings = field(default_factory=MessageQueueSettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    artifacts: ArtifactSettings = field(default_factory=ArtifactSettings)
    security: SecuritySettings = field(default_factory=SecuritySettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    client: ClientSettings = field(default_factory=ClientSettings)
    limits: Limits = field(default_factory=Limits)

    @cached_property
    def artifacts_dir(self) -> Path:
        return self.home / os.path.expanduser(self.artifacts.base_dir)


_SECTIONS: dict[str, Any] = {each.name: each.default_factory for each in fields(Settings)[2:]}


def load(file: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    data_home = environ.get("XDG_DATA_HOME") or "~/.local/share"
    home = Path(environ.get("ATTUNE_HOME") or f"{data_home}/attune").expanduser().absolute()
    file = file or next((path for name in ("config.yaml", "config.yml") if os.path.exists(path := home / name)), None)
    values = _checked(_read(file), str(file)) if file else {}
    for name, text in sorted(environ.items()):
        if name.startswith(_PREFIX):
            for section, given in _checked(_from_variable(name, text), name).items():
                _merge(values.setdefault(section, {}), given)
    return Settings(home, file, **{section: _SECTIONS[section](**given) for section, given in values.items()})


def _read(file: Path) -> dict[str, Any]:
    from attune.model import yamltext

    try:
        return yamltext.load_mapping(file.read_bytes(), str(file), _DEPTH)
    except OSError as error:
        raise RefusedError(f"The settings file {file} cannot be read: {error.strerror}.") from None


def _from_variable(name: str, text: str) -> dict[str, Any]:
    steps = name.removeprefix(_PREFIX).lower().split("__")
    value: Any = Unquoted(text) if text else None
    if steps == ["worker", "passthrough_env"] and not text.startswith("["):
        value = text.replace(",", " ").split()
    for step in reversed(steps):
        value = {step: value}
    return value  # type: ignore[no-any-return]


def _merge(section: dict[str, Any], given: dict[str, Any]) -> None:
    for key, value in given.items():
        section[key] = section.get(key, {}) | value if isinstance(value, dict) else value


def _checked(document: dict[str, Any], source: str) -> dict[str, Any]:
    """A setting or a section that is left empty keeps its default."""
    from attune.model.schema import Checker, closed, without_nulls

    sections = {
        name: closed({each.name: dict(each.metadata) or _COUNT for each in fields(section)})
        for name, section in _SECTIONS.items()
    }
    # Deeper than this, a value would exhaust Python's stack before it met the limit.
    sections["limits"]["properties"]["depth"] = _COUNT | {"maximum": 200}
    values = without_nulls(typed(document, closed(sections), _DEPTH), closed(sections))
    if isinstance(limits := values.get("limits"), dict):
        limits.update({name: _size(value) for name, value in limits.items() if name.endswith("_size")})
    Checker(closed(sections), "setting").check(values, source)
    return values


def _size(value: Any) -> Any:
    if not isinstance(value, str) or not (match := _SIZE.fullmatch(value)):
        return value
    number, unit, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index((unit or " ").upper()))
