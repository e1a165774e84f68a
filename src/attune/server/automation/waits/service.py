"""Gives each waiting workflow the oldest event that fits, exactly once.

An event and a wait can come in either order, so each looks for the other once it has been committed. A new wait
*searches* the log, and a new event is *offered* to the open waits. Whichever commits later sees the other. Payloads are
decrypted, compared and sealed on a reader's thread. The writer only ends the wait, which only one transaction can do.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

from attune.common.background.loops import Loop
from attune.common.errors import RefusedError, UnreachableError, WrongKeyError, did_you_mean, shorten
from attune.common.lru import LruCache
from attune.model.limits import MIB
from attune.model.rules import event_types
from attune.server.automation.events.types import EventRow
from attune.server.automation.waits import conditions, store
from attune.server.automation.waits.conditions import Condition
from attune.server.automation.waits.payloads import Payloads
from attune.server.automation.waits.store import OpenWait
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.workflows import store as workflow_store
from attune.server.engine.workflows import suspension
from attune.server.engine.workflows.sealing import HistoryKeys
from attune.server.engine.workflows.types import WorkflowState
from attune.server.keys.service import KeyManager

_INTERVAL_SECONDS = 5
# Without a server, nothing tells this loop of an ending.
_INTERVAL_FOR_ENDINGS_SECONDS = 0.25
# These bound what one read looks at and what one write stores, so that other work is never held up for long.
_MOST_EVENTS = 100
_MOST_ANSWERS = 100
_MOST_BYTES = 4 * MIB


class _Answer(NamedTuple):
    wait: OpenWait
    event_id: int
    sealed_payload: str


class _Offers(NamedTuple):
    """What is to be done about the oldest events that have yet to be offered."""

    done: list[int]
    """The events that no open wait can take, once the answers have been given."""
    answers: list[_Answer]
    unsearched: list[int]
    """The workflows whose wait the next event fits, but which may have an older one to take."""


class _SearchPage(NamedTuple):
    answer: _Answer | None
    last_id: int | None
    """The last event that was looked at, or None if there are no more."""


class EventWaits:
    """The `EventSource` of workflows. `catch_up_endings` makes the events for all that has finished so far."""

    def __init__(
        self,
        database: Database,
        key_manager: KeyManager,
        history_keys: HistoryKeys,
        catch_up_endings: Callable[[], Awaitable[None]],
    ) -> None:
        self._database = database
        self._key_manager = key_manager
        self._history_keys = history_keys
        self._catch_up_endings = catch_up_endings
        # A workflow that waits in a loop passes the same events again and again. They are decrypted only once.
        self._met = LruCache[tuple[int, str], Sequence[Condition]](20_000)

    def loop(self, wakeups: Wakeups, is_server: bool) -> Loop:
        async def tick() -> float | None:
            hears_endings = not is_server and len(await self._database.read(store.environments_hearing_endings)) > 0
            if hears_endings:
                await self._catch_up_endings()
            await self.offer_pending()
            return _INTERVAL_FOR_ENDINGS_SECONDS if hears_endings else None

        wakes_on = wakeups.listen(topics.events_for(store.CONSUMER))
        return Loop("Offering events to workflows", tick, _INTERVAL_SECONDS, wakes_on)

    def open_wait(self, tx: WriteTx, state: WorkflowState, position: int, event_type: str, where: object) -> None:
        if not event_types.TYPE.fullmatch(event_type):
            raise RefusedError(f"`wait_for` takes one type of event, such as disk.full, not {shorten(event_type)!r}.")
        listeners = store.listeners_of(tx, state.id)
        listener = next((one for one in listeners if fnmatchcase(event_type, one.pattern)), None)
        if listener is None:
            hint = did_you_mean(event_type, [one.pattern for one in listeners], list_all=False)
            raise RefusedError(
                f"The workflow does not declare that it waits for {event_type!r}. Add that to `events`, in its YAML or"
                f" in `@workflow.durable(events=[...])`.{hint}"
            )
        condition = conditions.of_where(tx, self._key_manager, where)
        start = listener.after_event_id, listener.since
        store.set_wait(tx, OpenWait(state.id, position, state.environment_id, event_type, *start, *condition))
        if event_type == event_types.EXECUTION_FINISHED:
            tx.wakeups.consumers.append(store.CONSUMER)

    async def search(self, workflow_id: int) -> None:
        wait = await self._database.read_inline(store.open_wait_of, workflow_id)
        if wait is None:
            return
        if wait.type == event_types.EXECUTION_FINISHED:
            await self._catch_up_endings()
        page = _SearchPage(None, wait.after_event_id)
        while page.last_id is not None:
            page = await self._database.read(self._search_page, wait, page.last_id)
        if page.answer:
            await self._database.write(_give, [page.answer])
        elif not wait.is_searched:
            await self._database.write(store.mark_searched, wait)

    async def offer_pending(self) -> None:
        """Offers each new event to the open waits, oldest first. Several processes may do so at the same time."""
        try:
            while any(offers := await self._database.read(self._next_offers)):
                if offers.done or offers.answers:
                    await self._database.write(_give, offers.answers, offers.done)
                for workflow_id in offers.unsearched:
                    await self.search(workflow_id)
        except WrongKeyError as error:
            # The events wait for a process that has the key.
            raise UnreachableError(str(error)) from None

    def _search_page(self, tx: ReadTx, wait: OpenWait, after_id: int) -> _SearchPage:
        rows = store.candidates_for(tx, wait, after_id, _MOST_EVENTS)
        unseen = [row for row in rows if self._met.get((row.id, wait.shape)) is None]
        payloads = Payloads(tx, self._key_manager, unseen)

        def conditions_met_by(row: EventRow) -> Sequence[Condition]:
            met = self._met.get((row.id, wait.shape))
            if met is None:
                met = payloads.conditions_met_by(row, payloads.of(row), [wait.shape])
                self._met.put((row.id, wait.shape), met)
            return met

        # Even if the first event fits, the workflow's next wait need not read the others again.
        for row in unseen:
            if row.id in payloads.small:
                conditions_met_by(row)
        for row in rows:
            if (wait.shape, wait.values_hash) in conditions_met_by(row) and store.is_in_time(tx, row, wait):
                payload = payloads.of(row)
                if payload is not None:
                    return _SearchPage(self._answer(tx, wait, row, payload), None)
        return _SearchPage(None, rows[-1].id if len(rows) == _MOST_EVENTS else None)

    def _next_offers(self, tx: ReadTx) -> _Offers:
        """Looks through the pending events, until one write is full or a wait has to search first."""
        rows = store.next_offers(tx, _MOST_EVENTS)
        shapes_for = cache(partial(store.shapes_waiting_for, tx))
        shapes = {row: shapes_for(row.environment_id, row.type) for row in rows}
        payloads = Payloads(tx, self._key_manager, [row for row in rows if shapes[row]])
        small = {row: payloads.small[row.id] for row in rows if row.id in payloads.small}
        awaited = _awaited_only(tx, {row: payloads.conditions_met_by(row, small[row], shapes[row]) for row in small})

        done: list[int] = []
        answers: dict[int, _Answer] = {}
        for row in rows:
            is_unread = bool(shapes[row]) and row not in awaited
            # The answers so far do not wait for a large payload.
            if is_unread and answers:
                break
            payload = payloads.of(row) if shapes[row] else None
            met = payloads.conditions_met_by(row, payload, shapes[row]) if is_unread else awaited.get(row)
            if payload and met:
                # A wait that an earlier event has answered is found again, and takes up room here too.
                room = min(_MOST_ANSWERS, _MOST_BYTES // len(payload) + 1)
                waits: list[OpenWait] = []
                for condition in met:
                    waits += store.waits_answered_by(tx, row, condition, room - len(waits))
                for wait in waits:
                    if wait.is_searched and wait.workflow_id not in answers:
                        answers[wait.workflow_id] = self._answer(tx, wait, row, payload)
                unsearched = [wait.workflow_id for wait in waits if not wait.is_searched]
                if unsearched or len(waits) == room:
                    return _Offers(done, list(answers.values()), unsearched)
            done.append(row.id)
            if len(answers) >= _MOST_ANSWERS:
                break
        return _Offers(done, list(answers.values()), [])

    def _answer(self, tx: ReadTx, wait: OpenWait, row: EventRow, payload: str) -> _Answer:
        return _Answer(wait, row.id, self._history_keys.open(tx, wait.data_key).seal(payload))


def _awaited_only(tx: ReadTx, met: dict[EventRow, list[Condition]]) -> dict[EventRow, list[Condition]]:
    """Returns the conditions that each event meets, without those that no open wait has."""
    by_type = defaultdict[tuple[int, str], list[Condition]](list)
    for row, of_row in met.items():
        by_type[row.environment_id, row.type] += of_row
    awaited = {key: store.awaited_among(tx, *key, of_type) for key, of_type in by_type.items()}
    return {
        row: [condition for condition in of_row if condition in awaited[row.environment_id, row.type]]
        for row, of_row in met.items()
    }


def _give(tx: WriteTx, answers: list[_Answer], offered_ids: Sequence[int] = ()) -> None:
    """Ends waits, unless they have ended meanwhile, and notes which events have been offered to all."""
    # Locking workflows in one order keeps two processes from deadlocking.
    for wait, event_id, sealed_payload in sorted(answers, key=lambda answer: answer.wait.workflow_id):
        workflow_store.lock(tx, wait.workflow_id)
        if workflow_store.resolve(tx, wait.workflow_id, wait.position, "succeeded", sealed_payload):
            store.note_taken(tx, event_id, wait)
            suspension.wake(tx, wait.workflow_id)
    store.remove_offers(tx, list(offered_ids))
