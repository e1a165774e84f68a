"""The log of a service: lines to read on a terminal, and one JSON object a line anywhere else."""

import json
import logging
import re
import sys
import time
from contextvars import ContextVar

execution_id: ContextVar[int | None] = ContextVar("execution_id", default=None)
"""Whatever is logged in a task that has set this, by any library, is about that execution."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def set_up(level: str) -> None:
    """More fields for a line are given as `extra={"facts": {...}}`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Readable() if sys.stderr.isatty() else _Json())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("attune").setLevel(level.upper())
    logging.captureWarnings(True)
    # No line shows these, and there is a line for every execution.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None


def _facts_of(record: logging.LogRecord) -> dict[str, object]:
    number = execution_id.get()
    return ({} if number is None else {"execution_id": number}) | getattr(record, "facts", {})


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),
        }
        return _encode(line | _facts_of(record))


class _Readable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        number = _facts_of(record).get("execution_id")
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        text = f"{time.strftime('%X', time.localtime(record.created))} {f'[{number}] ' if number else ''}{level}"
        return text + _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", super().format(record))
