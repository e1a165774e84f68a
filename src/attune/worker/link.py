from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

from attune.model.execution import Report
from attune.model.worker import Assignment, Registration


class Link(Protocol):
    """All that a worker can ask. Any call may raise UnreachableError, and may then be repeated."""

    async def register(self, registration: Registration) -> None: ...

    async def heartbeat(self) -> bool:
        """False if the worker has been given up as lost, and must register again."""

    async def take_work(self, begin: Callable[[Assignment], None]) -> None:
        """Until cancelled, marks what is assigned as running and passes it on. The worker then owns the record."""

    def stop_signals(self) -> AsyncIterator[None]:
        """Yields whenever a running execution may have been cancelled."""

    async def running(self) -> dict[int, str | None]:
        """The executions that the record says are running here, each with who asked to cancel it."""

    async def report(self, report: Report) -> bool:
        """Appends output, puts files, or finishes. False if the execution is no longer this worker's."""

    async def pack(self, digest: str) -> bytes: ...

    async def datastore(self, execution_id: int, request: Any) -> Any:
        """Passes on a request of a running action's, and gives the answer."""

    async def withdraw(self) -> None:
        """Takes no more work, and hands back what has not started. What did start has been passed on by then."""

    async def deregister(self) -> None: ...
