"""Starts a program without the cost of a fork.

`os.posix_spawn` would do, but through it glibc leaves its two private signals ignored in the new program,
and Python offers no way to name them.
"""

import ctypes
import marshal
import os

from . import wire

_libc = ctypes.CDLL(None)
# Larger than these opaque structures are in any C library.
_Opaque = ctypes.c_uint64 * 128
_OWN_GROUP_DEFAULT_SIGNALS_AND_NO_MASK = 0x02 | 0x04 | 0x08


def spawn(descriptors: list[int]) -> int:
    """The first descriptor holds the launch; the others become the three streams."""
    argv, environment, directory = marshal.loads(wire.read_all(descriptors[0]))
    arguments, variables = _strings(argv), _strings([f"{name}={value}" for name, value in environment.items()])
    attributes, actions, pid = _Opaque(), _Opaque(), ctypes.c_int()
    _libc.posix_spawnattr_init(attributes)
    _libc.posix_spawnattr_setflags(attributes, _OWN_GROUP_DEFAULT_SIGNALS_AND_NO_MASK)
    _libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * ctypes.sizeof(_Opaque))
    os.chdir(directory)
    _libc.posix_spawn_file_actions_init(actions)
    for target, source in enumerate(descriptors[1:]):
        _libc.posix_spawn_file_actions_adddup2(actions, source, target)
    error = _libc.posix_spawn(ctypes.byref(pid), arguments[0], actions, attributes, arguments, variables)
    _libc.posix_spawn_file_actions_destroy(actions)
    os.chdir("/")
    if error:
        raise OSError(error, os.strerror(error), argv[0])
    return pid.value


def _strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))
