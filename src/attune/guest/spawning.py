"""Starts a program without the cost of a fork.

`os.posix_spawn` would do, but through it glibc leaves its two private signals ignored in the new program,
and Python offers no way to name them.
"""

import marshal
import os

from . import files, libc

# Larger than these opaque structures are in any C library.
_Opaque = libc.Long * 128
_OWN_GROUP_DEFAULT_SIGNALS_AND_NO_MASK = 0x02 | 0x04 | 0x08


def spawn(descriptors: list[int]) -> int:
    """The first descriptor holds the launch; the others become the three streams."""
    argv, environment, directory = marshal.loads(files.read_all(descriptors[0]))
    arguments, variables = _strings(argv), _strings([f"{name}={value}" for name, value in environment.items()])
    attributes, actions, pid = _Opaque(), _Opaque(), (libc.Int * 1)()
    libc.function("posix_spawnattr_init")(attributes)
    libc.function("posix_spawnattr_setflags")(attributes, _OWN_GROUP_DEFAULT_SIGNALS_AND_NO_MASK)
    libc.function("posix_spawnattr_setsigdefault")(attributes, b"\xff" * 128)
    os.chdir(directory)
    libc.function("posix_spawn_file_actions_init")(actions)
    for target, source in enumerate(descriptors[1:]):
        libc.function("posix_spawn_file_actions_adddup2")(actions, source, target)
    error = libc.function("posix_spawn")(pid, arguments[0], actions, attributes, arguments, variables)
    libc.function("posix_spawn_file_actions_destroy")(actions)
    os.chdir("/")
    if error:
        raise OSError(error, os.strerror(error), argv[0])
    return int(pid[0])


def _strings(texts: list[str]) -> list[bytes]:
    return (libc.Text * (len(texts) + 1))(*map(os.fsencode, texts))  # type: ignore[no-any-return]
