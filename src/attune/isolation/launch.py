"""What a runtime hands over to be started, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from attune.isolation.fence import Fence


@dataclass(slots=True)
class Command:
    """A program to start. `argv[0]` is a path."""

    argv: list[str]


@dataclass(slots=True)
class PythonCall:
    """A file to run in a fork of the launcher, and a function in it to call unless that is empty."""

    path: str
    module: str
    function: str
    search_path: list[str]


@dataclass(slots=True, kw_only=True)
class Launch:
    program: Command | PythonCall
    parameters: dict[str, Any]
    env: dict[str, str]
    working_dir: str
    stdin: bytes | None
    timeout: float
    keep_processes: bool
    fence: Fence | None


@dataclass(slots=True)
class Ending:
    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False
    stopped: bool = False
    """The caller asked for the end, or its fence passed, and the action was still running."""
    killed: list[str] = field(default_factory=list)
    """The names of what outlived the action's own process."""
    spared: list[str] = field(default_factory=list)
    """The names of what runs as another user, and could not be killed."""


class Output(Protocol):
    """Takes what an action says, as it says it."""

    def stdout(self, data: bytes) -> None: ...

    def stderr(self, data: bytes) -> None: ...

    def message(self, text: str) -> None: ...

    def masked(self, text: str) -> str:
        """All of the above are masked anyway. This is for a text that is about to be cut, perhaps within a secret."""


class StartError(Exception):
    """The action could not be started."""


class KeeperLostError(Exception):
    """The process that watched the action was killed, so its ending is unknown."""
