"""Runs long stretches of Python code on a thread, in such a way that the event loop and the writer stay quick."""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A thread that wants Python's lock waits this long for one that computes, and an execution wants it some eighty times.
# The usual interval, of 5 ms, switches less often, and so stays in force whenever no such work is going on.
_SHORT_INTERVAL_SECONDS = 0.0001
_USUAL_INTERVAL_SECONDS = sys.getswitchinterval()

_lock = threading.Lock()
_running_count = 0


def compute(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
    """Runs a function as `asyncio.to_thread` does, on a thread that gives way to others at once.

    The work starts at this call, and needs no task, which a shutdown would cancel. Giving way does not shorten a single
    call of a library, such as one that parses JSON. `large_values` is for those.
    """
    call = partial(copy_context().run, function, *args, **kwargs)
    return asyncio.get_running_loop().run_in_executor(None, _giving_way, call)


def _giving_way(function: Callable[[], T]) -> T:
    _count(1)
    try:
        return function()
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _running_count
    with _lock:
        _running_count += change
        sys.setswitchinterval(_SHORT_INTERVAL_SECONDS if _running_count else _USUAL_INTERVAL_SECONDS)
