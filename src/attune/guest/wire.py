"""What the worker, the launcher and the keepers say to each other."""

import _socket
import fcntl
import os

# Worker to launcher, with a socket: the kind of keeper to start on it.
FORKING = b"fork"
SPAWNING = b"spawn"
# Launcher to worker, once. Any other message says why it cannot start.
READY = b"ready"
# Worker to keeper. Any other message is an order, marshalled, with the launch and the three streams attached.
STOP = b"stop"
# Why a keeper stopped its action.
DEADLINE = "deadline"
ASKED = "asked"
ORPHANED = "orphaned"
FENCED = "fenced"
LIMIT = "limit"
WRAPPER = "bwrap"

# The version that every supported Python reads; a pack's interpreter need not be the worker's.
MARSHAL_VERSION = 4
MESSAGE_SIZE = 16384

_DESCRIPTOR_SPACE = _socket.CMSG_SPACE(4 * 4)


def note_action(launch: int, pid: int) -> None:
    """Leaves the action's ID on the launch's open file, which the worker shares. It needs the ID only if the
    keeper is killed, and a message would wake it every time."""
    fcntl.fcntl(launch, fcntl.F_SETOWN, pid)


def noted_action(launch: int) -> int | None:
    return fcntl.fcntl(launch, fcntl.F_GETOWN) or None


def set_fence(path: str, kill_at: float) -> None:
    """By `time.monotonic`. It is kept as the file's time, which changes at a stroke and needs no room on the disk."""
    os.utime(path, (kill_at, kill_at))


def fence_time(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def receive(connection: _socket.socket, flags: int = 0) -> tuple[bytes, list[int]]:
    """One message and its descriptors. An empty message means that the other side is gone."""
    try:
        message, attached, _, _ = connection.recvmsg(MESSAGE_SIZE, _DESCRIPTOR_SPACE, flags | _socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        return b"", []
    return message, memoryview(attached[0][2]).cast("i").tolist() if attached else []


def tell(connection: _socket.socket, message: bytes) -> bool:
    """False if the other side is gone."""
    try:
        connection.send(message)
    except OSError:
        return False
    return True
