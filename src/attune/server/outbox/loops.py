"""The loop of a consumer whose only effects are in the database."""

from collections.abc import Callable

from attune.common.background.loops import Loop
from attune.model.events import DurableEvent
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.outbox import store

_BATCH = 500
_INTERVAL_SECONDS = 5
# The events that are left may be locked by another process, so looking again at once could spin.
_BUSY_INTERVAL_SECONDS = 0.01

Handler = Callable[[WriteTx, list[DurableEvent]], None]


def consumer_loop(name: str, consumer: str, handle: Handler, database: Database, wakeups: Wakeups) -> Loop:
    """Returns a loop that handles a consumer's events in batches.

    A batch is handled and acknowledged in one transaction, so each event takes effect exactly once.
    """

    def handle_batch(tx: WriteTx) -> None:
        if events := store.take(tx, consumer, _BATCH):
            handle(tx, events)

    async def tick() -> float | None:
        if not await database.read_one_statement(store.has_pending, consumer):
            return None
        await database.write(handle_batch)
        return _BUSY_INTERVAL_SECONDS

    return Loop(name, tick, _INTERVAL_SECONDS, wakes_on=wakeups.listen(topics.events_for(consumer)))
