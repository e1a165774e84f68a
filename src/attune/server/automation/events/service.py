"""The verbs that show events, and that make them by hand: emitting, replaying, and firing a schedule."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from attune.common import large_values
from attune.common.background.pacer import end_turn
from attune.common.clock import timestamp
from attune.common.errors import CorruptDataError, ForbiddenError, NotFoundError, RefusedError, shorten
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.model.limits import Limits
from attune.model.principal import Principal, Right
from attune.model.rules import event_types
from attune.model.rules import payloads as payload_checks
from attune.server.audit import store as audit_store
from attune.server.audit.types import AuditVerb
from attune.server.automation.events import listing, store, summaries
from attune.server.automation.events.replies import brief_replies
from attune.server.automation.events.types import (
    Accepted,
    BriefEventReply,
    Event,
    EventFilter,
    EventPage,
    EventReply,
    EventRow,
    SummaryPage,
)
from attune.server.automation.matching.decider import Decider
from attune.server.automation.matching.intake import Intake
from attune.server.automation.matching.matcher import MATCHED
from attune.server.automation.matching.types import PreparedEvent
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.replies import NO_SERVER
from attune.server.automation.rules.service import find_visible
from attune.server.automation.rules.types import LoadedRule
from attune.server.automation.sensors import store as sensor_store
from attune.server.automation.triggers.schedules import tick_event
from attune.server.automation.waits.service import EventWaits
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.keys.service import KeyManager
from attune.server.pause import store as pause_store

_POLL_SECONDS = 1


class _Found(NamedTuple):
    row: EventRow
    reply: BriefEventReply
    obstacles: list[str]
    """Why no rule will meet it soon, if any has yet to."""


class EventLog:
    """The events of each environment. A `wait` is how many seconds to wait for every rule to have met the event."""

    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        intake: Intake,
        decider: Decider,
        waits: EventWaits,
        key_manager: KeyManager,
        limits: Limits,
        has_server: Callable[[ReadTx], bool],
    ) -> None:
        self._database = database
        self._wakeups = wakeups
        self._intake = intake
        self._decider = decider
        self._waits = waits
        self._key_manager = key_manager
        self._limits = limits
        self._has_server = has_server

    async def page(self, principal: Principal, wanted: EventFilter, cursor: int | None, count: int) -> EventPage:
        """Lists events without their payloads, newest first. A page with very many outcomes ends early."""
        principal.require(Right.LOOK)
        _require_whole_view(principal)

        def read(tx: ReadTx) -> EventPage:
            # One more than is asked for tells whether there is a next page.
            rows = listing.page(tx, principal.environment.id, wanted, cursor, count + 1)
            shown = listing.cut_at_many_outcomes(tx, rows[:count])
            return EventPage(brief_replies(tx, shown), shown[-1].id if len(rows) > len(shown) else None)

        return await self._database.read(read)

    async def summaries(self, principal: Principal, wanted: EventFilter, cursor: int | None, count: int) -> SummaryPage:
        """Lists events as `page` does, with their outcomes counted. If the filter has a rule, only its own count."""
        principal.require(Right.LOOK)
        _require_whole_view(principal)

        def read(tx: ReadTx) -> SummaryPage:
            rows = listing.page(tx, principal.environment.id, wanted, cursor, count + 1)
            next_cursor = rows[count - 1].id if len(rows) > count else None
            return SummaryPage(summaries.of_events(tx, rows[:count], wanted.rule), next_cursor)

        return await self._database.read(read)

    async def brief(self, principal: Principal, event_id: int) -> EventRow:
        """Returns an event without its outcomes and its payload."""
        principal.require(Right.LOOK)
        _require_whole_view(principal)
        return await self._database.read(_find, principal, event_id)

    async def get(self, principal: Principal, event_id: int, wait: float = 0) -> EventReply:
        """Returns an event with its outcomes. Only an admin gets its payload."""
        principal.require(Right.LOOK)
        _require_whole_view(principal)
        found = await self._wait_for_outcomes(principal, event_id, wait)
        payload, omitted = "null", None
        try:
            principal.require(Right.ADMINISTER)
            event = await self._database.read(store.with_payload, self._key_manager, found.row)
            payload = await self._decider.payload_of(event, principal)
        except ForbiddenError:
            omitted = "A payload may hold secrets, so only an admin sees it."
        except (NotFoundError, CorruptDataError) as error:
            omitted = str(error)
        return {**found.reply, "payload": RawJson(payload), "payload_omitted": omitted, "warnings": found.obstacles}

    async def emit(
        self, principal: Principal, event_type: str, payload: Any, idempotency_key: str | None = None, wait: float = 0
    ) -> EventReply:
        """Stores an event of the user's own type. The same key gives the same event again."""
        principal.require(Right.SEND_EVENTS)
        _check_type(event_type)
        if await self._database.read_inline(sensor_store.named, principal.environment.id, event_type):
            raise ForbiddenError(
                f"Only the sensor {event_type} makes events of that type. Use `attune event replay` or"
                " `attune rule test`."
            )
        text = payload.text if isinstance(payload, RawJson) else jsontext.dump(payload)
        await large_values.apply(payload_checks.check, text, self._limits, "The event.payload")
        environment_id = principal.environment.id
        key = idempotency_key and store.idempotency_key("emit", environment_id, principal.user, idempotency_key)
        event = Event(
            environment_id=environment_id, type=event_type, source=principal.user, payload=text, idempotency_key=key
        )
        prepared = await self._intake.prepare(_sent_by(principal, event))
        accepted = await self._commit(principal, prepared, "event.emit", event_type)
        await self._offer_to_workflows(accepted, wait)
        if not accepted.is_new:
            await self._refuse_unless_same(principal, accepted.id, event)
        return await self.get(principal, accepted.id, wait)

    async def replay(
        self, principal: Principal, event_id: int, wait: float = 0, idempotency_key: str | None = None
    ) -> EventReply:
        """Stores a copy of an event, which the rules meet as they are now. The same key gives the same copy again."""
        principal.require(Right.SEND_EVENTS)
        environment_id = principal.environment.id

        def read(tx: ReadTx) -> tuple[Event, LoadedRule | None, datetime]:
            event = store.with_payload(tx, self._key_manager, _find(tx, principal, event_id))
            is_addressed = event_types.is_addressed(event.type)
            row = rule_store.named(tx, environment_id, event.rule) if event.rule and is_addressed else None
            return event, rule_store.load(tx, self._key_manager, [row])[0] if row else None, tx.time()

        original, addressee, now = await self._database.read(read)
        key = idempotency_key and store.idempotency_key("replay", event_id, principal.user, idempotency_key)
        copy = replace(_sent_by(principal, original), replay_of=event_id, is_forced=False, idempotency_key=key)
        prepared = await self._intake.prepare(copy, addressee, now)
        accepted = await self._commit(principal, prepared, "event.replay", str(event_id))
        await self._offer_to_workflows(accepted, wait)
        return await self.get(principal, accepted.id, wait)

    async def fire(
        self, principal: Principal, rule_name: str, wait: float = 0, idempotency_key: str | None = None
    ) -> EventReply:
        """Makes a tick of a schedule now, even if it is disabled. Its next time stays as it is.

        The same key gives the same tick again.
        """
        principal.require(Right.SEND_EVENTS)

        def read(tx: ReadTx) -> tuple[LoadedRule, datetime]:
            return rule_store.load(tx, self._key_manager, [find_visible(tx, principal, rule_name)])[0], tx.time()

        rule, now = await self._database.read(read)
        if not rule.rule.schedule:
            new_event = "Send a request to its webhook" if rule.rule.webhook else "Use `attune event emit`"
            raise RefusedError(
                f"{rule_name} has no schedule, so it needs an event. {new_event}, or repeat an event with"
                " `attune event replay`. `attune rule test` tries the rule and runs nothing.",
                409,
            )
        key = idempotency_key and store.idempotency_key("fire", rule.row.id, principal.user, idempotency_key)
        event = replace(_sent_by(principal, tick_event(rule.row, timestamp(now))), is_forced=True, idempotency_key=key)
        accepted = await self._commit(principal, await self._intake.prepare(event, rule, now), "rule.run", rule_name)
        return await self.get(principal, accepted.id, wait)

    async def _commit(self, principal: Principal, event: PreparedEvent, verb: AuditVerb, subject: str) -> Accepted:
        def write(tx: WriteTx) -> Accepted:
            (accepted,) = self._intake.insert(tx, [event])
            if accepted.is_new:
                audit_store.record(tx, principal, verb, subject, event=accepted.id)
            return accepted

        return await self._intake.write(write)

    async def _offer_to_workflows(self, event: Accepted, seconds: float) -> None:
        """Does now what a loop would do soon, so that the reply can say which workflows have taken the event."""
        if event.may_be_awaited and seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._waits.offer_pending()

    async def _refuse_unless_same(self, principal: Principal, earlier_id: int, event: Event) -> None:
        earlier = await self._database.read(
            lambda tx: store.with_payload(tx, self._key_manager, _find(tx, principal, earlier_id))
        )
        shorter, longer = sorted([earlier.payload or "null", event.payload or "null"], key=len)
        has_same_payload = shorter == longer or await large_values.apply(payload_checks.are_equal, longer, shorter)
        if earlier.type != event.type or not has_same_payload:
            raise RefusedError(
                f"That idempotency key was used for event {earlier_id}, which differs. Use a new key.", 409
            )

    async def _wait_for_outcomes(self, principal: Principal, event_id: int, seconds: float) -> _Found:
        def read(tx: ReadTx) -> _Found:
            row = _find(tx, principal, event_id)
            (reply,) = brief_replies(tx, [row])
            return _Found(row, reply, self._obstacles(tx) if reply["pending"] else [])

        deadline = time.monotonic() + seconds
        with self._wakeups.listen(topics.events_for(MATCHED)) as waiter:
            while True:
                found = await self._database.read(read)
                seconds_left = deadline - time.monotonic()
                if not found.reply["pending"] or found.obstacles or seconds_left <= 0 or self._wakeups.closing:
                    return found
                end_turn()
                await waiter.wait(min(seconds_left, _POLL_SECONDS))

    def _obstacles(self, tx: ReadTx) -> list[str]:
        pause = pause_store.current(tx)
        return ([] if self._has_server(tx) else [NO_SERVER]) + ([pause.warning] if pause else [])


def _sent_by(principal: Principal, event: Event) -> Event:
    """Returns an event with the principal as its source, and among its initiators."""
    return replace(event, source=principal.user, initiators=event.initiators | principal.initiators | {principal.user})


def _require_whole_view(principal: Principal) -> None:
    if principal.allow or principal.execution_id:
        raise ForbiddenError("The event log tells of all actions, so a token that is confined to some cannot read it.")


def _check_type(event_type: str) -> None:
    if not event_types.TYPE.fullmatch(event_type):
        raise RefusedError(f"The type {shorten(event_type)!r} may hold only letters, digits, `_`, `-` and `.`.")
    if event_types.is_built_in(event_type):
        raise ForbiddenError(
            f"Only Attune makes events of the type {event_type}. Use `attune event replay` or `attune rule test`."
        )


def _find(tx: ReadTx, principal: Principal, event_id: int) -> EventRow:
    if row := store.find(tx, principal.environment.id, event_id):
        return row
    raise NotFoundError(f"There is no event {event_id}. `attune event list` shows them.")
