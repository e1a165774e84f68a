"""What a runtime hands over to be started, and what it gets back."""

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from attune.isolation.fence import Fence

# The interpreter behind the service's virtual environment, so that `sys.executable` leads to none of its libraries.
PYTHON: str = getattr(sys, "_base_executable", sys.executable)


class Interpreter(NamedTuple):
    """A Python with some modules imported. Each has a launcher of its own."""

    python: str = PYTHON
    preload: tuple[str, ...] = ()
    search_path: tuple[str, ...] = ()
    """Where else to look for those."""


BARE = Interpreter()
USUAL = Interpreter(preload=("json", "signal"))
"""These, and `re` with them, would take an action 10 ms to import. They make a fork dearer for one that does not."""


class Convention(NamedTuple):
    module: str
    options: dict[str, Any]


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
    interpreter: Interpreter = BARE
    convention: Convention | None = None
    """What runs the file, if it is not simply run."""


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
