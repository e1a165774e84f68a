"""Gives waiting executions to workers with a free slot and the right runtime, oldest first."""

from sqlalchemy import Connection

from attune import bus
from attune.model.loops import outlasting_outages
from attune.store import transitions, workers
from attune.store.database import Database, Sequel

_TICK_SECONDS = 5


async def place_for_ever(database: Database, wakeups: bus.Bus) -> None:
    def tell(holders: list[str]) -> None:
        for holder in holders:
            wakeups.ring(bus.assigned_to(holder))

    # What this process submits or finishes needs neither a bell nor a commit of its own to be acted on.
    database.sequel = Sequel(frozenset({transitions.submit, transitions.take_reports}), place, tell)
    with wakeups.listen(bus.QUEUE) as bell:
        while True:
            with outlasting_outages("Scheduling"):
                tell(await database.write(place))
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
