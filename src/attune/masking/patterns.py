"""A set of byte patterns that is ready to be searched for."""

import time
from bisect import bisect_right
from typing import NamedTuple

from attune.masking import automaton
from attune.masking.automaton import Span

# The faster automaton, a DFA, takes much memory, so it is built only for few patterns and much text.
_MOST_FOR_A_DFA = 96 * 1024
_SEARCHED_BEFORE_A_DFA = 8 << 20
# Building an automaton holds Python's lock, for a quarter of a second for each megabyte of patterns. So that of a large
# set finds only how each pattern starts, and is shared with later sets that differ in no more than this share of those.
_START_LENGTH = 32
_MOST_CHANGED = 0.25
# More starts than this are divided among several automata, so that other threads get a turn between two builds.
_MOST_STARTS_AT_ONCE = 8192
# A request gives Python's lock up many times, and without a pause it would wait for another build each time.
_PAUSE_BETWEEN_BUILDS_SECONDS = 0.015
_ALL_BYTES = bytes(range(256))


class _Starts(NamedTuple):
    """The starts of some patterns, and their automata."""

    texts: frozenset[bytes]
    searches: list[automaton.Search]


class Patterns:
    """Finds patterns, and tells where one may be about to begin. A large set uses what an `earlier` one has built."""

    def __init__(self, patterns: frozenset[bytes], earlier: "Patterns | None" = None) -> None:
        self.sorted = sorted(patterns)
        joined = b"".join(patterns)
        self._unused_bytes = _ALL_BYTES.translate(None, joined)
        self._longest = max(map(len, patterns))
        self._may_get_a_dfa = len(joined) <= _MOST_FOR_A_DFA
        self._bytes_searched = 0
        self._starts: _Starts | None = None
        if self._may_get_a_dfa:
            self._search = automaton.build(self.sorted, for_much_text=False)
        else:
            self._starts, self._search = _search_by_starts(patterns, earlier._starts if earlier else None)

    def spans(self, data: bytes) -> list[Span]:
        """Returns where the patterns are in the data."""
        self._bytes_searched += len(data)
        if self._may_get_a_dfa and self._bytes_searched > _SEARCHED_BEFORE_A_DFA:
            self._may_get_a_dfa = False
            self._search = automaton.build(self.sorted, for_much_text=True)
        return self._search(data)

    def open_end(self, data: bytes) -> int:
        """Returns how many of the last bytes could be the beginning of a pattern."""
        if not data or data[-1] in self._unused_bytes:
            return 0
        patterns = self.sorted
        for length in range(min(len(data), self._longest - 1), 0, -1):
            tail = data[-length:]
            # The patterns are sorted, so any that goes on from the tail comes right after it.
            following = bisect_right(patterns, tail)
            if following < len(patterns) and patterns[following].startswith(tail):
                return length
        return 0


def _search_by_starts(patterns: frozenset[bytes], earlier: _Starts | None) -> tuple[_Starts, automaton.Search]:
    """Returns the starts that a later set may share, and a search for exactly these patterns."""
    lengths_by_start: dict[bytes, set[int]] = {}
    for pattern in patterns:
        lengths_by_start.setdefault(pattern[:_START_LENGTH], set()).add(len(pattern))
    texts = frozenset(lengths_by_start)
    if earlier and len(texts ^ earlier.texts) <= _MOST_CHANGED * len(texts):
        shared = earlier
    else:
        shared = _Starts(texts, _searches_for(texts))
    searches = shared.searches + _searches_for(texts - shared.texts)

    def search(data: bytes) -> list[Span]:
        return [
            (start, start + length)
            for search_starts in searches
            for start, end in search_starts(data)
            for length in lengths_by_start.get(data[start:end], ())
            if start + length <= len(data) and data[start : start + length] in patterns
        ]

    return shared, search


def _searches_for(starts: frozenset[bytes]) -> list[automaton.Search]:
    ordered = sorted(starts)
    searches: list[automaton.Search] = []
    for first in range(0, len(ordered), _MOST_STARTS_AT_ONCE):
        if searches:
            time.sleep(_PAUSE_BETWEEN_BUILDS_SECONDS)
        searches.append(automaton.build(ordered[first : first + _MOST_STARTS_AT_ONCE], for_much_text=False))
    return searches
