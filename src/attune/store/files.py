"""Logs and attached files, in segments under `actions/{uuid}/{name}`."""

from collections.abc import Sequence

from sqlalchemy import Connection, LargeBinary, bindparam, cast, delete, select
from sqlalchemy.dialects.sqlite import insert

from attune.model.clock import now, timestamp
from attune.model.execution import Report
from attune.store.tables import AnyRow, execution, file, segment

_PLAIN_FORMAT = 1
_SEALED_FORMAT = 2

_ADD_SEGMENT = insert(segment)
# A piece that is sent again starts at the same offset, and may have grown since.
_ADD_SEGMENT = _ADD_SEGMENT.on_conflict_do_update(segment.primary_key, set_={"data": _ADD_SEGMENT.excluded.data})
_SET_SIZE = insert(file)
_SET_SIZE = _SET_SIZE.on_conflict_do_update(file.primary_key, set_={"size": _SET_SIZE.excluded.size})
_SIZES = (
    select(file.c.execution_id, file.c.name, file.c.size)
    .where(file.c.execution_id.in_(bindparam("ids", expanding=True)), file.c.size.is_not(None))
    .order_by(file.c.execution_id, file.c.name)
)
_of_path = segment.c.path == bindparam("path")
_HOLDING_OFFSET = (
    select(segment.c.offset)
    .where(_of_path, segment.c.offset <= bindparam("start"))
    .order_by(segment.c.offset.desc())
    .limit(1)
    .scalar_subquery()
)
_FROM_OFFSET = (
    select(segment.c.offset, segment.c.format == _SEALED_FORMAT, cast(segment.c.data, LargeBinary))
    .where(_of_path, segment.c.offset >= _HOLDING_OFFSET, segment.c.offset < bindparam("end"))
    .where(segment.c.format.in_([_PLAIN_FORMAT, _SEALED_FORMAT]))
    .order_by(segment.c.offset)
)


def _path(uuid: str, name: str) -> str:
    return f"actions/{uuid}/{name}"


def append(connection: Connection, reports: list[Report]) -> None:
    pieces = [(report, piece) for report in reports for piece in report.segments]
    if not pieces:
        return
    moment = timestamp(now())
    connection.execute(
        _ADD_SEGMENT,
        [
            {
                "path": _path(report.uuid, piece.name),
                "offset": piece.offset,
                "format": _PLAIN_FORMAT if piece.clear_size is None else _SEALED_FORMAT,
                "data": piece.data,
            }
            for report, piece in pieces
        ],
    )
    connection.execute(
        _SET_SIZE,
        [
            {
                "execution_id": report.id,
                "name": piece.name,
                "size": piece.offset + piece.size if piece.readable else None,
                "stored": moment,
            }
            for report, piece in pieces
        ],
    )


def sizes(connection: Connection, ids: list[int]) -> dict[int, dict[str, int]]:
    found: dict[int, dict[str, int]] = {}
    for execution_id, name, size in connection.execute(_SIZES, {"ids": ids}) if ids else ():
        found.setdefault(execution_id, {})[name] = size
    return found


def segments(connection: Connection, uuid: str, name: str, start: int, end: int) -> Sequence[AnyRow]:
    """From the one that holds `start`, those that begin before `end`: offset, whether it is sealed, and data."""
    return connection.execute(_FROM_OFFSET, {"path": _path(uuid, name), "start": start, "end": end}).all()


def remove(connection: Connection, execution_id: int, uuid: str) -> bool:
    """Returns whether there was anything."""
    # "0" is the character after "/".
    connection.execute(delete(segment).where(segment.c.path > _path(uuid, ""), segment.c.path < f"actions/{uuid}0"))
    return connection.execute(delete(file).where(file.c.execution_id == execution_id)).rowcount > 0


def expired(connection: Connection, cutoff: str, count: int) -> Sequence[AnyRow]:
    """Executions that finished before the cutoff and still have files."""
    query = (
        select(execution.c.id, execution.c.uuid)
        .distinct()
        .select_from(file)
        .join(execution)
        .where(file.c.stored < cutoff, execution.c.finished < cutoff)
        .limit(count)
    )
    return connection.execute(query).all()
