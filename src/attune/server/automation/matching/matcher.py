"""The loop that brings pending events to their rules. Each rule has a task of its own, so none holds up another."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from attune.common.background.loops import Loop
from attune.common.background.tasks import Tasks, suppress_outage
from attune.common.errors import CorruptDataError, UnreachableError, WrongKeyError
from attune.model.limits import MIB
from attune.server.automation.events import pending
from attune.server.automation.events import store as event_store
from attune.server.automation.events.types import Event
from attune.server.automation.matching.decider import Decider, error_outcome
from attune.server.automation.matching.firing import Firing
from attune.server.automation.matching.types import Decision, NoRun
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.types import LoadedRule
from attune.server.automation.stackstorm.backstops import Ordinary, ordinary_rules_on
from attune.server.catalog.versions import remembering_installed_versions
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.keys.service import KeyManager
from attune.server.leadership.service import Leadership

log = logging.getLogger(__name__)

MATCHED = "matched"
"""The name under which those are woken who wait for an event's outcomes."""

_INTERVAL_SECONDS = 1
_PAUSE_AFTER_FAILURE_SECONDS = 30
_BATCH_COUNT = 100
_BATCH_BYTES = MIB // 4
# Each rule holds a copy of the payload while it decides, and a thousand rules may hear one event of 25 MiB.
_MOST_LARGE_PAYLOADS = 4
# A batch that takes longer is committed as far as it has got, so that a slow rule's first outcome does not wait.
_BATCH_SECONDS = 0.05
# The rest of that batch is read again. So deciding may also take this many times as long as reading did, or a busy
# server would do little but read.
_DECIDING_PER_READING = 4
# The database's reader threads also serve the API.
_MOST_READS = 4
_NO_BACKSTOP_NEEDED = NoRun("no_match", "It is a backstop rule, and an ordinary rule has matched.")


class _Batch(NamedTuple):
    """A rule's next events by their IDs. In the place of one that it need not or cannot read is the reason."""

    rule: LoadedRule
    events: dict[int, Event | NoRun]
    now: datetime


class _LargePayloadError(Exception):
    """A rule's next event is too large to be read before the rule has had its turn."""


class Matcher:
    """Lets rules meet their pending events, each rule in the order of their IDs.

    Deleting the pending row is what makes a meeting happen once, so several servers may try at the same time.
    """

    def __init__(self, database: Database, decider: Decider, firing: Firing, key_manager: KeyManager) -> None:
        self._database = database
        self._decider = decider
        self._firing = firing
        self._key_manager = key_manager
        self._reads = asyncio.Semaphore(_MOST_READS)
        self._large_payloads = asyncio.Semaphore(_MOST_LARGE_PAYLOADS)
        # The rules that have a task, each with whether more events may have come since that task last looked.
        self._must_look_again: dict[int, bool] = {}
        # Whether a backstop rule has found its next event still pending at an ordinary rule.
        self._is_backstop_waiting = False

    def loop(self, wakeups: Wakeups, leadership: Leadership, tasks: Tasks) -> Loop:
        async def tick() -> None:
            self._is_backstop_waiting = False
            for rule_id in await self._database.read_one_statement(pending.rule_ids):
                if rule_id not in self._must_look_again:
                    tasks.start(self._serve(rule_id))
                self._must_look_again[rule_id] = True

        wakes_on = wakeups.listen(topics.events_for(pending.CONSUMER))
        return Loop("Matching events", tick, _INTERVAL_SECONDS, wakes_on, only_if=leadership.is_leader)

    async def match_pending(self, rule_id: int) -> None:
        """Lets one rule meet its events, until it has none left."""
        try:
            while decisions := await self._decide_next(rule_id):
                await self._commit_or_record_failure(decisions)
        except WrongKeyError as error:
            # The events wait for a server that has the key.
            raise UnreachableError(str(error)) from None

    async def _serve(self, rule_id: int) -> None:
        try:
            with suppress_outage("Matching events"):
                while self._must_look_again[rule_id]:
                    self._must_look_again[rule_id] = False
                    await self.match_pending(rule_id)
        except Exception:
            # Its events stay pending. Ending the process, as other loops do, would stop every other rule too.
            log.exception("The rule with the ID %d cannot meet its events, and will be tried again", rule_id)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
        finally:
            del self._must_look_again[rule_id]

    async def _decide_next(self, rule_id: int) -> list[tuple[int, Decision]]:
        """Returns a rule's decisions about its next events, each with the event's ID."""
        try:
            return await self._read_and_decide(rule_id, may_be_large=False)
        except _LargePayloadError:
            async with self._large_payloads:
                return await self._read_and_decide(rule_id, may_be_large=True)

    async def _read_and_decide(self, rule_id: int, may_be_large: bool) -> list[tuple[int, Decision]]:
        async with self._reads:
            began = time.monotonic()
            batch = await self._database.read(self._read_batch, rule_id, may_be_large)
            if batch is None:
                return []
            await self._add_small_records(batch)
            reading_seconds = time.monotonic() - began
        with remembering_installed_versions():
            return await self._decide(batch, max(_BATCH_SECONDS, _DECIDING_PER_READING * reading_seconds))

    async def _add_small_records(self, batch: _Batch) -> None:
        """Gives the endings of a batch their payloads in one read. The decider reads each large record by itself."""
        endings = {
            event_id: event
            for event_id, event in batch.events.items()
            if isinstance(event, Event) and event.payload is None
        }
        if len(endings) > 1:
            largest = _BATCH_BYTES // _BATCH_COUNT
            # A record whose JSON is damaged must not hold up the rule. Read by itself, it fails only its own event.
            with suppress(ValueError):
                batch.events.update(await self._decider.with_records(batch.rule.row, endings, largest))

    def _read_batch(self, tx: ReadTx, rule_id: int, may_be_large: bool) -> _Batch | None:
        rows, size = pending.next_events(tx, rule_id, _BATCH_COUNT, _BATCH_BYTES)
        if size > _BATCH_BYTES and not may_be_large:
            raise _LargePayloadError
        rule_row = rule_store.with_id(tx, rule_id) if rows else None
        if rule_row is None:
            return None
        events: dict[int, Event | NoRun] = {}
        part = rule_row.outline.stackstorm
        is_backstop = part and part.is_backstop
        ordinary = ordinary_rules_on(tx, rule_row, [row.id for row in rows]) if is_backstop else {}
        readable = event_store.with_small_payloads(tx, self._key_manager, rows, size)
        for row in rows:
            if ordinary.get(row.id) is Ordinary.PENDING:
                self._is_backstop_waiting = True
                break
            if row.id in ordinary:
                events[row.id] = _NO_BACKSTOP_NEEDED
                continue
            try:
                events[row.id] = readable.get(row.id) or event_store.with_payload(tx, self._key_manager, row)
            except CorruptDataError as error:
                events[row.id] = error_outcome(error)
        (rule,) = rule_store.load(tx, self._key_manager, [rule_row])
        return _Batch(rule, events, tx.time())

    async def _decide(self, batch: _Batch, seconds: float) -> list[tuple[int, Decision]]:
        deadline = time.monotonic() + seconds
        decisions = []
        for event_id, event in batch.events.items():
            if isinstance(event, NoRun):
                decisions.append((event_id, Decision(batch.rule.row, [event])))
            elif decision := await self._decider.decide(batch.rule, event, batch.now):
                decisions.append((event_id, decision))
            if time.monotonic() > deadline:
                break
            # On SQLite, deciding may never wait for anything.
            await asyncio.sleep(0)
        return decisions

    async def _commit_or_record_failure(self, decisions: list[tuple[int, Decision]]) -> None:
        """Commits decisions. One that cannot be carried out gets an error, or it would hold up its rule for ever."""
        outage_count = self._database.outage_count
        try:
            await self._database.write_batched(self._carry_out, decisions)
        except Exception as error:
            if isinstance(error, WrongKeyError) or self._database.is_outage(error, outage_count):
                raise
            if len(decisions) > 1:
                for one in decisions:
                    await self._commit_or_record_failure([one])
                return
            ((event_id, decision),) = decisions
            log.exception("The rule %s failed on event %d", decision.rule.name, event_id)
            failed = decision._replace(items=[error_outcome(error)])
            await self._database.write_batched(self._carry_out, [(event_id, failed)])

    def _carry_out(self, tx: WriteTx, batches: list[list[tuple[int, Decision]]]) -> list[None]:
        """Carries out batches of one rule each. That of a rule which has changed meanwhile is decided again."""
        first_decisions = [decision for (_, decision), *_ in batches]
        states = rule_store.lock(tx, (first.rule.id for first in first_decisions))
        ours: list[tuple[int, Decision]] = []
        for first, batch in zip(first_decisions, batches, strict=True):
            state = states.get(first.rule.id)
            if state and first.holds_for(state):
                taken = pending.take(tx, state.id, [event_id for event_id, _ in batch])
                ours += [(event_id, decision) for event_id, decision in batch if event_id in taken]
        self._firing.carry_out(tx, ours, states)
        tx.wakeups.consumers.append(MATCHED)
        if self._is_backstop_waiting:
            tx.wakeups.consumers.append(pending.CONSUMER)
        return [None] * len(batches)
