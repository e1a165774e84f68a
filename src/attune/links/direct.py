"""The link of a worker that can reach the database and the bus itself."""

from collections.abc import AsyncIterator, Callable, Hashable

from sqlalchemy import Connection

from attune import bus
from attune.links.assignments import Assignments
from attune.model.caller import Environment
from attune.model.execution import Report
from attune.model.loops import outlasting_outages
from attune.model.worker import Assignment, Registration, shut_down
from attune.store import executions, packs, transitions, workers
from attune.store.database import Database

_TICK_SECONDS = 5


class DirectLink:
    _registration: Registration

    def __init__(
        self, database: Database, wakeups: bus.Bus, environment: Environment, assignments: Assignments
    ) -> None:
        self._database = database
        self._bus = wakeups
        self._environment = environment
        self._assignments = assignments
        self._begin: Callable[[Assignment], None] | None = None

    @property
    def _holder(self) -> str:
        return self._registration.incarnation

    async def register(self, registration: Registration) -> None:
        self._registration = registration
        await self._database.write(workers.register, self._environment.id, registration)
        self._bus.ring(bus.QUEUE)

    async def heartbeat(self) -> bool:
        return await self._database.write(workers.heartbeat, self._holder)

    async def take_work(self, begin: Callable[[Assignment], None]) -> None:
        self._begin = begin
        async for _ in self._signals(bus.assigned_to(self._holder)):
            with outlasting_outages("Taking work"):
                if pass_on := await self._database.write(self.start_within, self._holder):
                    pass_on()

    def start_within(self, connection: Connection, holder: str) -> Callable[[], None] | None:
        if (begin := self._begin) is None or holder != self._holder:
            return None
        rows = transitions.start_assigned(connection, holder, self._registration.name)
        started = self._assignments.of(connection, rows)

        def pass_on() -> None:
            for assignment in started:
                begin(assignment)
                self._bus.ring(bus.progress_of(assignment.id))

        return pass_on

    def stop_signals(self) -> AsyncIterator[None]:
        return self._signals(bus.stops_for(self._holder))

    async def running(self) -> dict[int, str | None]:
        return await self._database.read(executions.running_on, self._holder)

    async def report(self, report: Report) -> bool:
        accepted = await self._database.write_with_others(transitions.take_reports, (self._holder, report))
        if report.outcome:
            self._bus.announce_end(report.id)
        else:
            self._bus.ring(bus.progress_of(report.id))
        return accepted

    async def pack(self, digest: str) -> bytes:
        return await self._database.read(packs.archive, self._environment.id, digest)

    async def withdraw(self) -> None:
        self._begin = None
        await self._database.write(_withdraw, self._holder)
        self._bus.ring(bus.QUEUE)

    async def deregister(self) -> None:
        await self._database.write(transitions.retire_worker, self._holder, shut_down(self._registration.name))
        self._bus.ring_all()

    async def _signals(self, topic: Hashable) -> AsyncIterator[None]:
        with self._bus.listen(topic) as bell:
            while True:
                yield
                await bell.wait(_TICK_SECONDS)


def _withdraw(connection: Connection, holder: str) -> None:
    workers.close_slots(connection, holder)
    transitions.take_back_unstarted(connection, holder)
