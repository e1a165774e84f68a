"""The queries that read executions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from sqlalchemy import ColumnElement, Integer, Select, bindparam, case, func, select

from attune.common.errors import AttuneError
from attune.model.execution import Status
from attune.model.workers.placement import LimitsInUse, WorkerInstance
from attune.server.catalog import store as catalog_store
from attune.server.db.prepared import PreparedStatement, in_ids
from attune.server.db.tables import HAS_PROCESS, execution, execution_secret
from attune.server.db.transaction import ReadTx
from attune.server.engine.artifacts import store as artifact_store
from attune.server.engine.queue import limits
from attune.server.engine.records import listing
from attune.server.engine.records.filters import Filter
from attune.server.engine.records.types import RecordColumns
from attune.server.engine.workers import store as worker_store
from attune.server.leadership import store as lease
from attune.server.pause import store as pause_store
from attune.server.pause.types import Pause

c = execution.c

LARGEST_LISTED = 16 * 1024
"""A listing leaves out each of `parameters`, `context`, `result` and `messages` that is longer than this."""


class ExecutionRow(NamedTuple):
    """The columns that are needed to follow an execution, and to find and decrypt its files."""

    id: int
    uuid: str
    action: str
    parent: int | None
    step_of: str | None
    operation: str | None
    status: Status
    worker: str | None
    incarnation: str | None
    duration_ms: int | None
    demand: str
    holder: str | None
    not_before: str | None
    limit_key: str | None
    limit_size: int | None
    messages: str | None
    data_key: str | None
    waits_for: str | None
    run_number: int | None

    @property
    def is_queued_again(self) -> bool:
        """Whether it is a workflow that is ready to go on, and has no worker yet."""
        return self.status == "running" and not self.holder and not self.not_before


class JsonColumns(NamedTuple):
    """The other columns that a record shows, as their JSON text. One that a listing left out is None."""

    request: str
    parameters: str | None
    context: str | None
    result: str | None
    result_size: int | None
    error: str | None


@dataclass(slots=True)
class CapacitySnapshot:
    """The state of the workers and limits, from which follows what a pending execution waits for."""

    workers: list[WorkerInstance]
    limits_in_use: LimitsInUse
    has_scheduler: bool
    pause: Pause | None = None
    obstacles: dict[tuple[str, str | None, int | None], str | None] = field(default_factory=dict)
    """What has been worked out so far, by an execution's demand and the key and the size of its limit."""


@dataclass(slots=True)
class ExecutionRows:
    """Executions, with what other tables say about them."""

    rows: list[ExecutionRow]
    files: dict[int, dict[str, int]]
    """The size of each file by its name, for each execution's ID."""
    capacity: CapacitySnapshot | None
    """None unless one of the executions is pending."""
    keys: dict[int, bytes | AttuneError] = field(default_factory=dict, kw_only=True)
    """The data key of each encrypted execution, or why it cannot be had. `decryption.add_data_keys` fills it."""


@dataclass(slots=True)
class RecordRows(ExecutionRows):
    """Executions, with all else that their records show. The lists are in the order of `rows`."""

    columns: list[RecordColumns]
    json_columns: list[JsonColumns]
    pack_versions: dict[str, str | None]
    """The `version` of each execution's pack, by its digest."""


_RECORD_COLUMNS = tuple(RecordColumns.__annotations__)
_RECORD_FIELDS = (*ExecutionRow._fields, *JsonColumns._fields, *_RECORD_COLUMNS)
_END_OF_ROW = len(ExecutionRow._fields)
_END_OF_JSON = _END_OF_ROW + len(JsonColumns._fields)
_SIZES_OF_LARGE_COLUMNS = {
    "messages": func.length(c.messages),
    "context": func.length(c.context),
    "parameters": c.parameters_size,
    "result": c.result_size,
}


def _select(names: Iterable[str], **replacements: ColumnElement[Any]) -> Select[Any]:
    columns = {**dict(c.items()), "data_key": execution_secret.c.data_key, **replacements}
    return select(*(columns[name] for name in names)).select_from(execution.outerjoin(execution_secret))


class _ByKey:
    """A query for the one execution of an environment that has an ID or a UUID."""

    def __init__(self, query: Select[Any]) -> None:
        query = query.where(c.environment_id == bindparam("environment"))
        self._by_id = PreparedStatement(query.where(c.id == bindparam("key")))
        self._by_uuid = PreparedStatement(query.where(c.uuid == bindparam("key")))

    def rows(self, tx: ReadTx, environment_id: int, key: int | str, **values: int) -> Sequence[Sequence[Any]]:
        query = self._by_id if isinstance(key, int) else self._by_uuid
        return query.rows(tx, environment=environment_id, key=key, **values)


_WHOLE = _select(_RECORD_FIELDS)
_LARGEST = bindparam("largest", LARGEST_LISTED, Integer)
_BRIEF = _select(
    _RECORD_FIELDS, **{name: case((size <= _LARGEST, c[name])) for name, size in _SIZES_OF_LARGE_COLUMNS.items()}
)
_BRIEF_BY_IDS = _BRIEF.where(in_ids(c.id))
_WHOLE_BY_KEY = _ByKey(_WHOLE)
_BRIEF_BY_KEY = _ByKey(_BRIEF)
_PROGRESS_BY_KEY = _ByKey(_select(ExecutionRow._fields))
_PROGRESS_BY_IDS = _select(ExecutionRow._fields).where(in_ids(c.id))


def capacity(tx: ReadTx, limit_keys: Iterable[str | None]) -> CapacitySnapshot:
    """Returns what tells why executions wait. Of the concurrency limits, it counts only those that are given."""
    limits_in_use = limits.in_use(tx, {key for key in limit_keys if key})
    workers = worker_store.instances(tx)
    # Any worker tells that there is no pause, which saves each request a query.
    pause = pause_store.current(tx) if not workers or workers[0].is_paused else None
    return CapacitySnapshot(workers, limits_in_use, lease.is_held(tx), pause)


def progress(tx: ReadTx, environment_id: int, key: int | str) -> ExecutionRows:
    """Returns enough to follow an execution, without reading its parameters or its result."""
    rows = [ExecutionRow(*row) for row in _PROGRESS_BY_KEY.rows(tx, environment_id, key)]
    return ExecutionRows(rows, _files_of(tx, rows), _capacity_for(tx, rows))


def progress_by_ids(tx: ReadTx, ids: list[int]) -> ExecutionRows:
    """Returns enough to tell what these executions wait for. Their files are left out."""
    rows = list(map(ExecutionRow._make, tx.execute(_PROGRESS_BY_IDS, {"ids": str(ids)})))
    return ExecutionRows(rows, {}, _capacity_for(tx, rows))


def progress_with_files(tx: ReadTx, environment_id: int, ids: list[int]) -> ExecutionRows:
    """Returns what `progress` does, for many executions."""
    # As a condition, the environment could lead PostgreSQL to walk an index of all its executions.
    selected = tx.execute(_PROGRESS_BY_IDS.add_columns(c.environment_id), {"ids": str(ids)})
    rows = [ExecutionRow._make(columns) for *columns, own_environment in selected if own_environment == environment_id]
    return ExecutionRows(rows, _files_of(tx, rows), _capacity_for(tx, rows))


def whole(tx: ReadTx, environment_id: int, key: int | str) -> RecordRows:
    return _record_rows(tx, _WHOLE_BY_KEY.rows(tx, environment_id, key))


def whole_by_ids(tx: ReadTx, environment_id: int, ids: list[int]) -> RecordRows:
    return _record_rows(tx, tx.execute(_WHOLE.where(c.environment_id == environment_id, c.id.in_(ids))).all())


def brief(tx: ReadTx, environment_id: int, key: int | str, largest: int = LARGEST_LISTED) -> RecordRows:
    """Returns an execution as a listing shows it, without the fields that are longer than `largest`."""
    return _record_rows(tx, _BRIEF_BY_KEY.rows(tx, environment_id, key, largest=largest))


def brief_by_ids(tx: ReadTx, environment_id: int, ids: list[int], largest: int) -> RecordRows:
    query = _BRIEF.where(c.environment_id == environment_id, c.id.in_(ids))
    return _record_rows(tx, tx.execute(query, {"largest": largest}).all())


def page(tx: ReadTx, environment_id: int, wanted: Filter, cursor: int | None, count: int) -> RecordRows:
    ids = listing.ids(tx, environment_id, wanted, cursor, count)
    by_id = {row.id: row for row in tx.execute(_BRIEF_BY_IDS, {"ids": str(ids)})} if ids else {}
    return _record_rows(tx, [by_id[execution_id] for execution_id in ids])


def of_operation(tx: ReadTx, environment_id: int, operation: str) -> RecordRows:
    """Returns the latest attempt on each worker of an operation, as a listing shows them, by the worker's name."""
    query = _BRIEF.where(c.environment_id == environment_id, c.operation == operation, c.retried_by.is_(None))
    return _record_rows(tx, tx.execute(query.order_by(c.demand)).all())


def parent_of_operation(tx: ReadTx, environment_id: int, operation: str) -> int | None:
    """Returns the execution that started an operation, which is the parent of each of its executions."""
    query = select(c.parent).where(c.operation == operation, c.environment_id == environment_id)
    return tx.execute(query.limit(1)).scalar()


def _record_rows(tx: ReadTx, selected: Sequence[Sequence[Any]]) -> RecordRows:
    """Divides rows that have the `_RECORD_FIELDS` into their three parts."""
    rows = [ExecutionRow(*row[:_END_OF_ROW]) for row in selected]
    json_columns = [JsonColumns(*row[_END_OF_ROW:_END_OF_JSON]) for row in selected]
    columns = [cast(RecordColumns, dict(zip(_RECORD_COLUMNS, row[_END_OF_JSON:], strict=True))) for row in selected]
    digests = {each["pack_digest"] for each in columns}
    pack_versions = {digest: catalog_store.version_number(tx, digest) for digest in digests}
    return RecordRows(rows, _files_of(tx, rows), _capacity_for(tx, rows), columns, json_columns, pack_versions)


def _files_of(tx: ReadTx, rows: list[ExecutionRow]) -> dict[int, dict[str, int]]:
    return artifact_store.sizes(tx, [row.id for row in rows if row.status != "pending"])


def _capacity_for(tx: ReadTx, rows: list[ExecutionRow]) -> CapacitySnapshot | None:
    limit_keys = [row.limit_key for row in rows if row.status == "pending" or row.is_queued_again]
    return capacity(tx, limit_keys) if limit_keys else None


# For the links to workers. A `holder` is the ID of the worker instance that an execution is assigned to or running on.


class HeldExecution(NamedTuple):
    """An execution that is assigned to a worker instance, or running on it."""

    id: int
    has_started: bool
    cancelled_by: str | None
    run_number: int | None


class StartedExecution(NamedTuple):
    """An execution that a worker instance has started. It may have finished since."""

    uuid: str
    status: Status
    duration_ms: int | None
    cancelled_by: str | None
    stop_asked_by: str | None
    action: str
    pack_digest: str


_HELD = PreparedStatement(
    select(c.id, HAS_PROCESS, c.cancelled_by, c.run_number).where(c.holder == bindparam("holder"))
)
_STARTED = select(*(c[name] for name in StartedExecution._fields))


def held_by(tx: ReadTx, holder: str) -> list[HeldExecution]:
    return [HeldExecution(*row) for row in _HELD.rows(tx, holder=holder)]


def running_on(tx: ReadTx, holder: str) -> dict[int, str | None]:
    """Maps the ID of each execution that runs on a worker instance to who has cancelled it, if anyone has."""
    return {held.id: held.cancelled_by for held in held_by(tx, holder) if held.has_started}


def started_by(tx: ReadTx, holder: str, execution_id: int) -> StartedExecution | None:
    row = tx.execute(_STARTED.where(c.id == execution_id, c.incarnation == holder)).first()
    return StartedExecution(*row) if row else None


def needs_pack(tx: ReadTx, holder: str, digest: str) -> bool:
    """Tells whether a worker instance holds an execution of that version of a pack."""
    return tx.execute(select(c.id).where(c.holder == holder, c.pack_digest == digest)).first() is not None


def held_ids(tx: ReadTx) -> set[int]:
    """Returns the IDs of all executions that are assigned or running."""
    return set(tx.execute(select(c.id).where(c.holder.is_not(None))).scalars())
