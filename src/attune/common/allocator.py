"""Keeps the C library from holding on to much memory that has been freed."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGE_BLOCK = 4 << 20


def limit_unused_memory() -> None:
    """Has glibc return large blocks to the system at once, and let every thread reuse what another has freed."""
    # musl has no such function, and does both anyway.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Left alone, glibc raises these thresholds until it keeps 64 MiB.
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
        # With an arena each, the database's readers would each keep the memory of the largest listing that they read.
        mallopt(_M_ARENA_MAX, 1)
