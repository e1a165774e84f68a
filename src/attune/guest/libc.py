"""The few calls of the C library that Python lacks, or makes too dear.

The `ctypes` package would add a tenth to the memory that each fork copies, so this uses only its core.
"""

import _ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36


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
_prctl, _wait4 = function("prctl"), function("wait4")
_status, _usage = (Int * 1)(), (Long * 18)()


def adopt_orphans() -> None:
    """Keeps every descendant below this process, whatever session it moves to."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def own_proc_files() -> None:
    """After a change of user they belong to root, and /dev/stdout leads through them."""
    _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def reap() -> int:
    """The ID of a child that has ended, 0 if none has, or -1 if there are none. `last_reaped` has the rest."""
    return _wait4(-1, _status, 1, _usage)  # type: ignore[no-any-return]


def last_reaped() -> tuple[int, float, int]:
    """Its wait status; and its processor seconds and peak memory in bytes, with all that it has waited for."""
    return _status[0], _usage[0] + _usage[2] + (_usage[1] + _usage[3]) / 1e6, _usage[4] << 10
