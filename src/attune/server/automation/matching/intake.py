"""Stores events, and notes in the same transaction which rules have to meet each. Every event comes in through here.

Whatever makes an event within a transaction of its own calls `insert`:

    intake.insert(tx, [prepared(Event(...))])

A rule's own tick or webhook takes a shortcut. If the rule is quick to evaluate, it decides before the transaction, and
its executions start in the commit that stores the event. A transaction with such an event goes through `write`.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Concatenate, ParamSpec, TypeVar

from attune.common.errors import UnreachableError
from attune.model.limits import MIB
from attune.server.automation.events import payload_keys, payloads, pending
from attune.server.automation.events import store as event_store
from attune.server.automation.events.pending import PendingMatch
from attune.server.automation.events.store import NewEvent
from attune.server.automation.events.types import Accepted, Event, OutcomeRow
from attune.server.automation.matching.decider import Decider
from attune.server.automation.matching.firing import Firing
from attune.server.automation.matching.types import DISABLED, REMOVED, Decision, PreparedEvent
from attune.server.automation.notifiers.messages.causes import Causes
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.types import LoadedRule, RuleState
from attune.server.automation.waits import store as wait_store
from attune.server.db.database import Database
from attune.server.db.transaction import WriteTx
from attune.server.keys.service import KeyManager

P = ParamSpec("P")
T = TypeVar("T")

# A decision that takes longer, as under an action's slow patterns, is left to the matcher.
_SHORTCUT_SECONDS = 0.25
_LARGEST_ENCRYPTED_INLINE = MIB


def prepared(event: Event) -> PreparedEvent:
    """Prepares an event that only the rules which listen for its type will meet."""
    return PreparedEvent(event, payloads.to_stored(event))


class Intake:
    """Stores events. `fires_rules` says whether this process is a server, since no other may take the shortcut."""

    def __init__(
        self, database: Database, decider: Decider, firing: Firing, key_manager: KeyManager, fires_rules: bool
    ) -> None:
        self._database = database
        self._decider = decider
        self._firing = firing
        self._key_manager = key_manager
        self._fires_rules = fires_rules
        # Only the writer's thread uses this.
        self._is_shortcut_closed = False

    async def prepare(
        self, event: Event, addressee: LoadedRule | None = None, now: datetime | None = None
    ) -> PreparedEvent:
        """Prepares an event. `addressee` is the rule whose tick or webhook it is, and `now` the database's time."""
        is_large = len(event.payload or "") > _LARGEST_ENCRYPTED_INLINE
        payload = await asyncio.to_thread(payloads.to_stored, event) if is_large else payloads.to_stored(event)
        decision = None
        if addressee and now and self._fires_rules:
            with suppress(TimeoutError, UnreachableError):
                async with asyncio.timeout(_SHORTCUT_SECONDS):
                    decision = await self._decider.decide(addressee, event, now, only_if_quick=True)
        return PreparedEvent(event, payload, addressee.row if addressee else None, decision)

    async def commit(self, event: PreparedEvent) -> Accepted:
        """Stores an event, and returns once it is on disk. Events that arrive together share a commit."""
        outage_count = self._database.outage_count
        try:
            return await self._database.write_batched(self.insert, event)
        except Exception as error:
            if event.decision is None or event.decision.is_final or self._database.is_outage(error, outage_count):
                raise
        return await self._database.write_batched(self.insert, event._replace(decision=None))

    async def write(self, change: Callable[Concatenate[WriteTx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Makes a change that calls `insert`. If it fails, it is made again with all decisions left to the matcher.

        So a decision that cannot be carried out neither loses its event, nor holds up the others of its transaction.
        """

        def without_shortcut(tx: WriteTx) -> T:
            self._is_shortcut_closed = True
            try:
                return change(tx, *args, **kwargs)
            finally:
                self._is_shortcut_closed = False

        outage_count = self._database.outage_count
        try:
            return await self._database.write(change, *args, **kwargs)
        except Exception as error:
            if self._database.is_outage(error, outage_count):
                raise
        return await self._database.write(without_shortcut)

    def insert(self, tx: WriteTx, events: Sequence[PreparedEvent]) -> list[Accepted]:
        """Inserts events in the caller's transaction. Raises `RefusedError` if one needs a key and there is none."""
        needs_key = any(new.payload.key for new in events)
        shared_key = payload_keys.shared_key_for_writing(tx, self._key_manager) if needs_key else None
        states = rule_store.lock(tx, (new.addressee.id for new in events if new.addressee))
        listeners_of = cache(partial(rule_store.lock_listeners, tx))
        causes = Causes(tx)

        stored = [
            NewEvent(event, payload.data, shared_key.encrypt(payload.key) if shared_key and payload.key else None)
            for event, payload, *_ in events
        ]
        accepted = event_store.add_all(tx, stored)

        matches: list[PendingMatch] = []
        unheard: list[OutcomeRow] = []
        decisions: list[tuple[int, Decision]] = []
        for (event, _, addressee, decision), (event_id, is_new, _) in zip(events, accepted, strict=True):
            if not is_new:
                continue
            causes.event(event, event_id)
            if addressee and addressee.id not in states:
                unheard.append(OutcomeRow(event_id, addressee.name, 0, *REMOVED))
            elif decision and self._may_take_shortcut(tx, decision, states[decision.rule.id], matches):
                decisions.append((event_id, decision))
            elif addressee:
                matches.append(PendingMatch(addressee.id, event_id))
            for listener in listeners_of(event.environment_id, event.type):
                if addressee and listener.name == addressee.name:
                    continue
                if listener.enabled:
                    matches.append(PendingMatch(listener.id, event_id))
                else:
                    unheard.append(OutcomeRow(event_id, listener.name, 0, *DISABLED))

        pending.add(tx, matches)
        wait_store.add_offers(tx, [result.id for result in accepted if result.may_be_awaited])
        event_store.add_outcomes(tx, unheard)
        if decisions:
            self._firing.carry_out(tx, decisions, states)
        return accepted

    def _may_take_shortcut(self, tx: WriteTx, decision: Decision, state: RuleState, new: list[PendingMatch]) -> bool:
        """Tells whether a decision can be carried out now. `new` has the pending rows that are about to be stored."""
        if decision.is_final:
            return True
        if self._is_shortcut_closed or state.is_paused or not decision.holds_for(state):
            return False
        rule = decision.rule.outline
        if rule.overlap == "allow" and rule.throttle is None:
            return True
        # What comes of this event depends on the earlier ones, so it must not overtake any.
        return not (any(match.rule_id == state.id for match in new) or pending.has_any(tx, state.id))
