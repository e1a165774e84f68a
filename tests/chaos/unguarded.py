"""Runs `attune` with guards taken out, to show that the checker notices: unguarded.py GUARD,... attune ARGUMENT..."""

import sys
from contextlib import suppress
from dataclasses import replace
from unittest.mock import ANY, patch

from attune.cli.main import main


def start():
    """A worker starts whatever is assigned to it, started or not. Workflows and their steps are left to `steps`."""
    from attune.server.engine.lifecycle import starts

    guarded, again = starts.start_assigned, set()

    def start_assigned(tx, holder, name, in_doubt):
        rows = guarded(tx, holder, name, again)
        again.symmetric_difference_update(row.id for row in rows if row.run_number is None and row.step is None)
        return rows

    starts.start_assigned = start_assigned
    from attune.worker.worker import Worker

    execute = Worker._execute

    async def execute_twice(worker, number, executor):
        # Two runs of one record share an entry, which the first to end removes.
        with suppress(KeyError):
            await execute(worker, number, executor)

    Worker._execute = execute_twice


def steps():
    """A call that comes again, as it does after a lost reply, does not find its steps in the history."""
    from sqlalchemy import delete

    from attune.server.engine.workflows.calls.adding import EntryAdder
    from attune.server.engine.workflows.tables import history_entry

    add = EntryAdder.add

    async def add_twice(adder, caller, position, entries):
        await add(adder, caller, position, entries)
        positions = [entry["position"] for entry in entries if entry["kind"] == "step"]
        added = (history_entry.c.workflow_id == caller.workflow_id) & history_entry.c.position.in_(positions)
        await adder._database.write(lambda tx: tx.execute(delete(history_entry).where(added)).rowcount)
        return await add(adder, caller, position, entries)

    EntryAdder.add = add_twice


def limit():
    """The scheduler does not count against a concurrency limit."""
    from attune.model.workers.placement import LimitsInUse

    patch.object(LimitsInUse, "add", lambda *_: None).start()


def events():
    """An ending is crossed off whether or not the broker has confirmed its event."""
    from attune.server.broker.connection import Broker

    async def publish_and_confirm(broker, batch):
        for message in batch:
            broker.publish(message)
        return set()

    patch.object(Broker, "publish_and_confirm", publish_and_confirm).start()


def keys():
    """An event is stored again although its idempotency key has been used."""
    from attune.server.automation.events import store

    add_all = store.add_all
    store.add_all = lambda tx, events: add_all(
        tx, [new._replace(event=replace(new.event, idempotency_key=None)) for new in events]
    )


def matches():
    """A server carries out its decision even if another has taken the pending row, and no primary key objects."""
    from attune.server.automation.events import pending, store
    from attune.server.automation.matching.matcher import Matcher

    take, add_outcomes = pending.take, store.add_outcomes

    def add_new_outcomes(tx, outcomes):
        stored = store.outcomes_of(tx, [each.event_id for each in outcomes])
        met = {(each.event_id, each.rule) for of_event in stored.values() for each in of_event}
        add_outcomes(tx, [each for each in outcomes if (each.event_id, each.rule) not in met])

    pending.take = lambda tx, rule_id, event_ids: take(tx, rule_id, event_ids) | set(event_ids)
    store.add_outcomes = add_new_outcomes
    _run_on_every_server(Matcher)


def ticks():
    """A server fires a tick even if another has moved the next time on. The tick's key still guards it: see `keys`."""
    from attune.server.automation.rules import store
    from attune.server.automation.triggers.schedules import Schedules

    lock = store.lock
    store.lock = lambda *arguments: {key: state._replace(next_due=ANY) for key, state in lock(*arguments).items()}
    _run_on_every_server(Schedules)


def _run_on_every_server(service):
    """Leadership only saves work. Without it, two servers race all the time, and not just after a fault."""
    loop = service.loop
    service.loop = lambda *arguments: replace(loop(*arguments), only_if=None)


GUARDS = {each.__name__: each for each in (start, steps, limit, events, keys, matches, ticks)}

if __name__ == "__main__":
    for name in sys.argv[1].split(","):
        GUARDS[name]()
    del sys.argv[:2]
    main()
