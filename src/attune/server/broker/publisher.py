"""Publishes this process's events to the broker: endings at least once, and the others if the broker is in reach."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext, suppress

from attune.common.background.loops import Loop
from attune.common.background.tasks import suppress_outage
from attune.common.background.waiter import Waiter
from attune.model.events import ExecutionFinished, ExecutionsAssigned, ExecutionStarted, InternalEvent
from attune.server.broker import messages, outbox_relay, store
from attune.server.broker.connection import Broker, Delivery
from attune.server.db.database import Database

log = logging.getLogger(__name__)

_WORK = "Publishing events"
# One `completed` has the errors of a whole batch. With the longest errors it still fits RabbitMQ's default of 16 MiB.
_BATCH = 100
# The first ending goes at once. Those that follow closely share their read and their `completed`.
_PACE_SECONDS = 0.1
_IDLE_SECONDS = 3600
_LAST_FLUSH_SECONDS = 2


class Publisher:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._database = database
        self._broker = broker
        self._unpublished_endings: list[int] = []
        self._waiter = Waiter()
        self._flushing = asyncio.Lock()

    def on_commit(self, events: Sequence[InternalEvent]) -> None:
        for event in events:
            match event:
                case ExecutionsAssigned():
                    self._broker.publish(messages.scheduled(event))
                case ExecutionStarted():
                    self._broker.publish(messages.running(event))
                case ExecutionFinished():
                    self._unpublished_endings.append(event.execution_id)
                    self._waiter.notify()

    def loop(self) -> Loop:
        return Loop(_WORK, self._tick, _IDLE_SECONDS, wakes_on=nullcontext(self._waiter), waits_first=True)

    async def close(self) -> None:
        """Publishes the last endings, if that is quick. The outbox relay finds any that are left."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_FLUSH_SECONDS):
                await self._flush()

    async def publish_endings(self, ids: list[int]) -> None:
        """Publishes endings and acknowledges them. Those that the broker does not answer for stay in the outbox."""
        async for published in self._publish_in_batches(ids):
            await self._database.write(outbox_relay.acknowledge, published)

    async def _publish_in_batches(self, ids: list[int]) -> AsyncIterator[list[int]]:
        """Yields the IDs of each batch that the broker has answered for, and stops at the first that it has not."""
        for start in range(0, len(ids), _BATCH):
            batch = ids[start : start + _BATCH]
            deliveries = await self._publish_batch(batch)
            if Delivery.UNKNOWN in deliveries:
                return
            # A message cannot be sent again to one queue alone. The others would get it for as long as that is full.
            if Delivery.REJECTED in deliveries:
                log.warning(
                    "A subscriber's queue is full or has failed, and the broker rejected messages about the end of"
                    " execution(s) %s. The other queues have them, so they are not sent again.",
                    ", ".join(map(str, batch)),
                )
            yield batch

    async def _publish_batch(self, ids: list[int]) -> set[Delivery]:
        executions = await self._database.read_one_statement(store.ending_details, ids)
        if executions is None:
            return {Delivery.UNKNOWN}
        if not executions:
            return set()
        batch = [*map(messages.finished, executions), messages.completed(executions)]
        return await self._broker.publish_and_confirm(batch)

    async def _tick(self) -> None:
        await self._flush()
        await asyncio.sleep(_PACE_SECONDS)

    async def _flush(self) -> None:
        async with self._flushing:
            ids = self._unpublished_endings
            self._unpublished_endings = []
            with suppress_outage(_WORK):
                async for published in self._publish_in_batches(ids):
                    # The outbox relay waits for longer than this is deferred, before it sends them again.
                    self._database.write_deferred(outbox_relay.acknowledge, published)
