"""The worker's side of a launcher and its keepers."""

import asyncio
import marshal
import socket
import subprocess
import sys
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any

from attune import guest
from attune.guest import wire

_IDLE_SECONDS = 60
_BOOT = str(Path(guest.__file__).with_name("boot.py"))
# The interpreter behind the service's virtual environment, so that `sys.executable` leads to none of its libraries.
PYTHON: str = getattr(sys, "_base_executable", sys.executable)


def _send(connection: socket.socket, message: bytes, descriptors: list[int]) -> None:
    connection.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))])


class Keeper:
    """Runs one action at a time."""

    def __init__(self, connection: socket.socket, kind: bytes) -> None:
        self.kind = kind
        self.gone = False
        self.idle_since = 0.0
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._report: asyncio.Future[Any] | None = None
        self._loop.add_reader(connection.fileno(), self._receive)

    def start(self, order: tuple[Any, ...], descriptors: list[int]) -> asyncio.Future[Any]:
        """The future gives the keeper's report, or None if the keeper is lost."""
        _send(self._connection, marshal.dumps(order, wire.MARSHAL_VERSION), descriptors)
        self._report = self._loop.create_future()
        return self._report

    def stop_action(self) -> asyncio.Future[Any]:
        """For when the wait for the report was cancelled: gives a new future for it."""
        assert self._report is not None
        if self._report.cancelled():
            self._report = self._loop.create_future()
        if not self._report.done():
            with suppress(OSError):
                self._connection.send(wire.STOP)
        return self._report

    def close(self) -> None:
        if not self.gone:
            self.gone = True
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()

    def _receive(self) -> None:
        try:
            message = self._connection.recv(wire.MESSAGE_SIZE, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        news = marshal.loads(message) if message else None
        if news is None:
            self.close()
        if self._report is not None:
            if self._report.cancelled():
                # The waiter has yet to run, and will ask for this through `stop_action`.
                self._report = self._loop.create_future()
            if not self._report.done():
                self._report.set_result(news)


class Launcher:
    def __init__(self, env: dict[str, str], scratch: str, keep_processes: bool) -> None:
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                # Isolated, without site-packages, and unbuffered so that output is live.
                [
                    PYTHON,
                    "-I",
                    "-S",
                    "-u",
                    "-X",
                    "utf8",
                    _BOOT,
                    scratch,
                    *(["--keep-processes"] if keep_processes else []),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                # Otherwise each fork would look up again every C function that it is the first to call.
                env=env | {"LD_BIND_NOW": "1"},
                cwd="/",
                # No terminal for an action to open, and none to pass it a Ctrl+C. One session for all of them,
                # since Linux may share out the processors by session, and busy actions must not crowd us out.
                start_new_session=True,
            )
        self._idle: dict[bytes, list[Keeper]] = {wire.FORKING: [], wire.SPAWNING: []}
        self._loop = asyncio.get_running_loop()
        self.closed = False
        # It never writes, so readable means dead.
        self._loop.add_reader(self._connection.fileno(), self.close)
        self._timer = self._loop.call_later(_IDLE_SECONDS, self._retire_idle_keepers)

    def acquire(self, kind: bytes) -> Keeper:
        while self._idle[kind]:
            if not (keeper := self._idle[kind].pop()).gone:
                return keeper
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            try:
                _send(self._connection, kind, [theirs.fileno()])
            except OSError:
                ours.close()
                self.close()
                raise
        return Keeper(ours, kind)

    def release(self, keeper: Keeper) -> None:
        if self.closed:
            keeper.close()
        else:
            keeper.idle_since = self._loop.time()
            self._idle[keeper.kind].append(keeper)

    def close(self) -> None:
        """The process exits once its last keeper has."""
        if not self.closed:
            self.closed = True
            self._timer.cancel()
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()
            for keepers in self._idle.values():
                while keepers:
                    keepers.pop().close()

    def reap(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def _retire_idle_keepers(self) -> None:
        for keepers in self._idle.values():
            while keepers and self._loop.time() - keepers[0].idle_since >= _IDLE_SECONDS:
                keepers.pop(0).close()
        self._timer = self._loop.call_later(_IDLE_SECONDS, self._retire_idle_keepers)
