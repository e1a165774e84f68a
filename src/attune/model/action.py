"""Packs and their actions, whatever format they were read from."""

import re
from dataclasses import dataclass, field
from typing import Any

Schema = dict[str, Any]

RUNNER_BY_SUFFIX = {".py": "python", ".sh": "shell", ".bash": "shell", ".js": "node", ".cjs": "node", ".mjs": "node"}
PACK_REF = re.compile(r"\w[\w-]{0,99}")
RUNTIME_ENTRY_POINTS = "attune.runtimes"
LONGEST_TIMEOUT = 10**9


@dataclass(frozen=True, kw_only=True)
class Action:
    pack: str
    name: str
    description: str = ""
    runner_type: str
    declared_in: str | None = None
    """Its YAML file, relative to the pack, if it has one."""
    entry_point: str | None = None
    """The file, relative to the pack. None with inline code."""
    function: str = ""
    """What to call in it. Empty when it runs as a script."""
    code: str | None = None
    parameters: Schema
    timeout: float | None = None
    env: dict[str, str] = field(default_factory=dict)
    working_dir: str | None = None
    keep_processes: bool = False
    stdin_format: str | None = None
    """The format in which it also gets its parameters on stdin."""
    secrets: list[str] | None = None
    """The stored secrets that it gets, or None for all that are in scope."""
    required_secrets: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    retry: dict[str, Any] = field(default_factory=dict)
    """The arguments of a `Retry`."""
    concurrency: dict[str, Any] = field(default_factory=dict)
    """`limit`, and perhaps `by` and `when_full`."""
    unavailable: str | None = None
    """Why it cannot be run."""

    @property
    def ref(self) -> str:
        return f"{self.pack}.{self.name}"


@dataclass(frozen=True, kw_only=True)
class Pack:
    ref: str
    version: str | None = None
    description: str = ""
    config: Schema = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """What will make an action fail when it runs."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PackVersion:
    digest: str
    pack: Pack
    actions: dict[str, Action]
    """By ref."""
