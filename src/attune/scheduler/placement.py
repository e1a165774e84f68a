"""Gives waiting executions to workers with a free slot and the right runtime, oldest first."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from sqlalchemy import Connection

from attune import bus
from attune.model.loops import outlasting_outages
from attune.store import transitions, workers
from attune.store.database import Database, Sequel

_TICK_SECONDS = 5


class OwnWorker(Protocol):
    """The worker of the scheduler's own process. Its work starts in the commit that places it."""

    def start_within(self, connection: Connection, holder: str) -> Callable[[], None] | None:
        """What to call after the commit, or None if `holder` is another."""


async def place_for_ever(database: Database, wakeups: bus.Bus, own: OwnWorker | None) -> None:
    def hand_out(connection: Connection) -> list[Callable[[], None]]:
        return [
            (own and own.start_within(connection, holder)) or partial(wakeups.ring, bus.assigned_to(holder))
            for holder in place(connection)
        ]

    def tell(calls: list[Callable[[], None]]) -> None:
        for call in calls:
            call()

    # What this process submits or finishes needs neither a bell nor a commit of its own to be acted on.
    database.sequel = Sequel(frozenset({transitions.submit, transitions.take_reports}), hand_out, tell)
    with wakeups.listen(bus.QUEUE) as bell:
        while True:
            with outlasting_outages("Scheduling"):
                tell(await database.write(hand_out))
            await bell.wait(_TICK_SECONDS)


def place(connection: Connection) -> list[str]:
    """Returns the incarnations that got work. Slots are counted from rows, so no counter can drift."""
    return [
        each.id
        for each in sorted(workers.incarnations(connection), key=lambda each: each.load)
        if each.load < each.slots
        and transitions.assign_oldest_waiting(
            connection,
            each.id,
            each.environment_id,
            each.runtimes,
            reservation=each.id if each.temporary else None,
            count=each.slots - each.load,
        )
    ]
