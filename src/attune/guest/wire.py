"""What the worker, the launcher and the keepers say to each other, and the kernel calls they share."""

import _socket
import ctypes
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

# The version that every supported Python reads; a pack's interpreter need not be the worker's.
MARSHAL_VERSION = 4
MESSAGE_SIZE = 16384

_DESCRIPTOR_SPACE = _socket.CMSG_SPACE(4 * 4)
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


def adopt_orphans() -> None:
    """Keeps every descendant below this process, whatever session it moves to."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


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


def read_all(descriptor: int) -> bytes:
    return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_END), 0)


def write_private(path: str, data: bytes) -> None:
    """Writes a file that only its owner can read. Plain descriptors cost a fresh fork far less than `open`."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        # After a truncation, even of nothing, ext4 sends the new content to the disk at once.
        if os.lseek(descriptor, 0, os.SEEK_END):
            os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_SET))
        write_all(descriptor, data)
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
