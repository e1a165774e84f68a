from collections.abc import Iterator, Mapping
from typing import Any, Self, TypedDict, Unpack

from attune.client.connection import Connection, http_client, path_of
from attune.model.execution import UNFINISHED, Execution


class _Options(TypedDict, total=False):
    on: str | None
    labels: dict[str, str] | None
    priority: int | None
    retries: int | None
    start_within: float | None
    idempotency_key: str | None


class Client:
    """A server's executions, from Python. An action that fails is no exception: look at the record's `status`."""

    def __init__(self, url: str, token: str, *, environment: str | None = None) -> None:
        self._connection = Connection(http_client(url, token, environment))

    def run(
        self,
        action: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> Execution:
        """Starts an action and waits for its end. `timeout` is the action's, in seconds from its start."""
        record = self._submit(action, parameters, context, timeout, options, wait=30)
        return self.wait(record.id) if record.status in UNFINISHED or record.retried_by else record

    def submit(
        self,
        action: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> Execution:
        """Like `run`, but returns as soon as the request is stored."""
        return self._submit(action, parameters, context, timeout, options, wait=None)

    def get(self, execution: int | str) -> Execution:
        """`execution`, here and below, is a record's `id` or `uuid`."""
        return Execution.from_json(self._connection.call("GET", path_of("executions", execution)))

    def wait(self, execution: int | str, *, seconds: float | None = None) -> Execution:
        """The record once it has finished, or as it stands after `seconds`. Of retries, it gives the last."""
        return Execution.from_json(self._connection.wait(execution, seconds))

    def cancel(self, execution: int | str) -> Execution:
        """Returns once it has stopped."""
        self._connection.call("POST", path_of("executions", execution, "cancel"))
        return self.wait(execution)

    def download(self, execution: int | str, name: str) -> Iterator[bytes]:
        """One of the record's `files`, piece by piece."""
        return self._connection.download(execution, name)

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(
        self,
        action: str,
        parameters: Mapping[str, Any] | None,
        context: Mapping[str, Any] | None,
        timeout: float | None,
        options: _Options,
        wait: float | None,
    ) -> Execution:
        request = {
            "action": action,
            "parameters": dict(parameters or {}),
            "context": dict(context or {}),
            "timeout": timeout,
            **options,
        }
        return Execution.from_json(self._connection.call("POST", "/executions", request, wait=wait))
