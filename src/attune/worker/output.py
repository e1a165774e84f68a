"""What an action says, bounded: its logs on their way to the spool, and its messages."""

import os
from collections import deque
from collections.abc import Callable

from attune.guest.wire import write_all
from attune.model.clock import now, timestamp
from attune.model.errors import shorten
from attune.model.execution import SEGMENT_SIZE, Segment
from attune.model.limits import MIB, Limits

_LONGEST_MESSAGE = 4096
_MOST_MESSAGES = 1000
_MOST_MESSAGE_CHARACTERS = 256 * 1024
_LAST_MESSAGES_KEPT = 10


class Log:
    """Past `limits.log_size` it keeps its start and its end, with the gap marked."""

    def __init__(self, name: str, folder: Callable[[], str], limits: Limits) -> None:
        self.name = name
        self.failure: OSError | None = None
        self.shipped = 0
        self._spooled = 0
        self._folder = folder
        self._limits = limits
        self._descriptor: int | None = None
        self._tail_size = min(limits.log_size // 4, MIB)
        self._tail = bytearray()
        self._dropped = 0

    @property
    def untouched(self) -> bool:
        return self._descriptor is None and self.failure is None

    @property
    def unshipped(self) -> int:
        return self._spooled - self.shipped

    def write(self, data: bytes) -> None:
        room = max(self._limits.log_size - self._tail_size - self._spooled, 0)
        self._spool(data[:room])
        if len(data) > room:
            self._tail += data[room:]
            if (excess := len(self._tail) - self._tail_size) > 0:
                del self._tail[:excess]
                self._dropped += excess

    def end(self) -> str | None:
        """Returns what to say of the gap, if there is one."""
        gap = (
            f"{self._dropped:,} bytes were left out of {self.name}, to keep within {self._limits.describe('log_size')}"
        )
        self._spool((f"\n[attune: {gap}]\n".encode() if self._dropped else b"") + self._tail)
        self._tail.clear()
        return f"{gap}." if self._dropped else None

    def next_segment(self) -> Segment:
        assert self._descriptor is not None
        data = os.pread(self._descriptor, min(self.unshipped, SEGMENT_SIZE), self.shipped)
        if not data:
            self._spooled = self.shipped
            self.failure = OSError(f"{self.name} was truncated while the action ran")
        return Segment(self.name, self.shipped, data)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _spool(self, data: bytes) -> None:
        """A full disk fails the execution at its end; it does not stop the action halfway."""
        if data and not self.failure:
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(
                        f"{self._folder()}/{self.name}", os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600
                    )
                write_all(self._descriptor, data)
                self._spooled += len(data)
            except OSError as error:
                self.failure = error


class Messages:
    """Past its bounds it keeps the first ones, and the last few, which is where the worker's own come."""

    def __init__(self) -> None:
        self.kept: list[dict[str, str]] = []
        self._characters = 0
        self._overflow: deque[dict[str, str]] = deque(maxlen=_LAST_MESSAGES_KEPT)
        self._overflowed = 0

    def add(self, text: str) -> None:
        message = {"time": timestamp(now()), "text": shorten(text, _LONGEST_MESSAGE)}
        self._characters += len(message["text"])
        if len(self.kept) < _MOST_MESSAGES and self._characters <= _MOST_MESSAGE_CHARACTERS:
            self.kept.append(message)
        else:
            self._overflow.append(message)
            self._overflowed += 1

    def end(self) -> None:
        if dropped := self._overflowed - len(self._overflow):
            self.kept.append(self._overflow[0] | {"text": f"{dropped:,} messages were left out here."})
        self.kept += self._overflow
