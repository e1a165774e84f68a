"""Bounds the memory of the large records that each user is being sent, however many of their clients ask."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from attune.common.background.pacer import end_turn
from attune.common.formats.raw_json import RawJson
from attune.model.limits import MIB
from attune.model.principal import Principal
from attune.server.engine.records.types import RecordReply

LARGE = 256 * 1024
"""A field or a reply that is longer than this is large."""

_ROOM_OF_A_USER = 48 * MIB
_ROOM_OF_ALL = 144 * MIB
_CHECK_SECONDS = 0.02
# After this long, one more goes ahead, so that a user's slow clients cannot shut out that user's other clients.
_LONGEST_WAIT_SECONDS = 30

_Field = Literal["parameters", "context", "result", "messages"]
_FIELDS: tuple[_Field, ...] = ("parameters", "context", "result", "messages")


class _Holding(NamedTuple):
    user: str
    size: int


class Room:
    """Counts the memory of large objects for as long as they exist, and has a user who holds too much wait."""

    def __init__(self) -> None:
        self._holdings = WeakKeyDictionary[object, _Holding]()
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    def hold(self, user: str, holder: object, size: int) -> None:
        self._holdings[holder] = _Holding(user, size)

    def is_free_for(self, user: str) -> bool:
        """Tells whether a user may hold one more object. One who holds none always may, whatever others hold."""
        sizes = Counter[str]()
        for holding in list(self._holdings.values()):
            sizes[holding.user] += holding.size
        # What a user holds beyond their own room does not count against others.
        total = sum(min(size, _ROOM_OF_A_USER) for size in sizes.values())
        return not sizes[user] or (sizes[user] < _ROOM_OF_A_USER and total < _ROOM_OF_ALL)

    @asynccontextmanager
    async def entered(self, user: str, unless: Callable[[], bool] = lambda: False) -> AsyncIterator[None]:
        """Runs a block that may `hold` something, once there is room or `unless` says that it needs none.

        A user's blocks run one at a time.
        """
        end_turn()
        async with self._locks[user]:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while not (unless() or self.is_free_for(user)) and time.monotonic() < deadline:
                await asyncio.sleep(_CHECK_SECONDS)
            yield


class LargeRecords:
    """Completes records that were read without their large fields. All who hold such a field share one copy of it."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._fields = WeakValueDictionary[tuple[str, str], RawJson[Any]]()
        self._reading = asyncio.Lock()

    async def completed(
        self, reader: Principal, record: RecordReply, read_whole: Callable[[], Awaitable[RecordReply]]
    ) -> RecordReply:
        if self._fill(record):
            return record
        # A rule sends the record to no client. Its actions have its name, and may leave their replies unread.
        is_a_rule = reader.kind == "rule" and not reader.execution_id
        room = nullcontext() if is_a_rule else self._room.entered(reader.user, unless=lambda: self._fill(record))
        async with room, self._reading:
            if self._fill(record):
                return record
            whole = await read_whole()
            for name in _FIELDS:
                if len(whole[name].text) > LARGE:
                    # Messages are added to, and the other fields never change once they are set.
                    if name != "messages":
                        whole[name] = self._fields.setdefault((whole["uuid"], name), whole[name])
                    self._room.hold(reader.user, whole[name], len(whole[name].text))
            return whole

    def _fill(self, record: RecordReply) -> bool:
        """Puts the omitted fields into a record if others hold all of them, and returns whether it is whole."""
        held = {name: self._fields.get((record["uuid"], name)) for name in _FIELDS if name in record["omitted"]}
        if None in held.values():
            return False
        for name, value in held.items():
            assert value is not None
            record[name] = value
        record["omitted"] = []
        return True
