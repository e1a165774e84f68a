"""Reading and writing by plain descriptors, which cost a fresh fork far less than `open`."""

import os


def read_all(descriptor: int) -> bytes:
    return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_END), 0)


def write_private(path: str, data: bytes) -> None:
    """Writes a file that only its owner can read."""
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


def give_up(channel: str, reason: str) -> None:
    """Ends a process that was to become an action, and tells the worker why it could not."""
    write_private(f"{channel}/unstarted", reason.encode(errors="backslashreplace"))
    os._exit(127)
