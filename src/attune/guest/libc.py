"""The few calls of the C library that Python lacks, or makes too dear.

The `ctypes` package would add a tenth to the memory that each fork copies, so this uses only its core.
"""

import _ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_ONLY_LOOK = os.WEXITED | os.WNOHANG | os.WNOWAIT


class _Library:
    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type]


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL


def function(name: str) -> "Any":
    """It returns an int."""
    return _Function((name, _Library))  # type: ignore[arg-type]


def _c_type(code: str) -> "Any":
    return type(code, (_ctypes._SimpleCData,), {"_type_": code})


Int, Long, Text = _c_type("i"), _c_type("l"), _c_type("z")
_prctl, _wait4, _waitid = function("prctl"), function("wait4"), function("waitid")
_WORD = _ctypes.sizeof(Long)
ending = bytearray(20 * _WORD)
"""Of the child that was reaped last, as `wire.read_ending` takes it."""
_status, _usage = (Int * 1).from_buffer(ending, _WORD), (Long * 18).from_buffer(ending, 2 * _WORD)


def adopt_orphans() -> None:
    """Keeps every descendant below this process, whatever session it moves to."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def own_proc_files() -> None:
    """After a change of user they belong to root, and /dev/stdout leads through them."""
    _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def reap(pid: int) -> int:
    """That child, or with -1 any: its ID, 0 if it has not ended, or -1 if there is none. `ending` has the rest."""
    return _wait4(pid, _status, 1, _usage)  # type: ignore[no-any-return]


def is_childless() -> bool:
    return _waitid(0, 0, None, _ONLY_LOOK) < 0  # type: ignore[no-any-return]
