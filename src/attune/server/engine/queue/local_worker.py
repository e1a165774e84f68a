"""What a dispatcher needs of the worker that runs in its own process."""

from collections.abc import Collection
from typing import Protocol

from attune.server.db.transaction import WriteTx


class LocalWorker(Protocol):
    @property
    def instance_id(self) -> str | None:
        """The worker's instance, or None while it takes no work."""

    def is_full(self) -> bool:
        """Tells whether it has as many executions as slots. One that has ended counts until its outcome is stored."""

    def ended_ids(self) -> Collection[int]:
        """Returns the executions whose processes have ended. Their slots are free before their outcomes are stored."""

    def start_local(self, tx: WriteTx) -> None:
        """Starts the executions that this transaction has assigned to the worker, which saves a second commit."""
