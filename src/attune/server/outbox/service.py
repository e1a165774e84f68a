"""The outbox, which stores a transaction's events in that transaction, once for each consumer that wants them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from attune.model.events import DurableEvent, InternalEvent
from attune.server.db.transaction import WriteTx
from attune.server.outbox import store


class Subscription(NamedTuple):
    """A consumer, and the events that it must not miss."""

    consumer: str
    """The consumer's name, which is stored with its events."""
    wants: Callable[[DurableEvent], bool]
    """Runs in the emitting transaction, on the thread that writes, so it must be quick and change nothing."""
    wants_on_condition: Callable[[DurableEvent], bool] | None = None
    """Selects further events, which are stored only if `condition` holds."""
    condition: str | None = None
    """An SQL condition. It is part of the insert, so that asking costs PostgreSQL no round trip."""


class Outbox:
    """Stores emitted events for the subscriptions. An event that nobody wants costs no row."""

    def __init__(self, subscriptions: Sequence[Subscription]) -> None:
        self._subscriptions = subscriptions

    def store_events(self, tx: WriteTx, events: Sequence[InternalEvent]) -> None:
        durable_events = [event for event in events if isinstance(event, DurableEvent)]
        if not durable_events:
            return
        deliveries = [
            (subscription.consumer, event)
            for event in durable_events
            for subscription in self._subscriptions
            if subscription.wants(event)
        ]
        if deliveries:
            store.add(tx, deliveries)
            tx.wakeups.consumers += {consumer for consumer, _ in deliveries}
        for subscription in self._subscriptions:
            _store_on_condition(tx, subscription, durable_events)


def _store_on_condition(tx: WriteTx, subscription: Subscription, events: Sequence[DurableEvent]) -> None:
    """Stores what a consumer may want. It is not known here whether there are rows, so the consumer is not woken."""
    wants = subscription.wants_on_condition
    if wants is None:
        return
    wanted = [event for event in events if wants(event)]
    if wanted:
        store.add(tx, [(subscription.consumer, event) for event in wanted], subscription.condition)
