"""Logs and attached files, in segments under `actions/{uuid}/{name}`."""

from collections.abc import Sequence

from sqlalchemy import Connection, LargeBinary, bindparam, cast, delete, select

from attune.model.execution import Report
from attune.store.prepared import Prepared, among, upsert
from attune.store.tables import AnyRow, file, segment
from attune.store.transaction import moment

_PLAIN_FORMAT = 1
_SEALED_FORMAT = 2

# A piece that is sent again starts at the same offset, and may have grown since.
_ADD_SEGMENT = upsert("segment", ("path", "offset"), "data", keeping=["format"])
_SET_SIZE = upsert("file", ("execution_id", "name"), "size", keeping=["stored"])
_SIZES = Prepared(
    select(file.c.execution_id, file.c.name, file.c.size)
    .where(among(file.c.execution_id), file.c.size.is_not(None))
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
    now = moment(connection)
    _ADD_SEGMENT.change(
        connection,
        *[
            {
                "path": _path(report.uuid, piece.name),
                "offset": piece.offset,
                "format": _PLAIN_FORMAT if piece.clear_size is None else _SEALED_FORMAT,
                "data": piece.data,
            }
            for report, piece in pieces
        ],
    )
    _SET_SIZE.change(
        connection,
        *[
            {
                "execution_id": report.id,
                "name": piece.name,
                "size": piece.offset + piece.size if piece.readable else None,
                "stored": now,
            }
            for report, piece in pieces
        ],
    )


def sizes(connection: Connection, ids: list[int]) -> dict[int, dict[str, int]]:
    found: dict[int, dict[str, int]] = {}
    for execution_id, name, size in _SIZES.rows(connection, ids=str(ids)) if ids else ():
        found.setdefault(execution_id, {})[name] = size
    return found


def segments(connection: Connection, uuid: str, name: str, start: int, end: int) -> Sequence[AnyRow]:
    """From the one that holds `start`, those that begin before `end`: offset, whether it is sealed, and data."""
    return connection.execute(_FROM_OFFSET, {"path": _path(uuid, name), "start": start, "end": end}).all()


_REMOVE_FILES = Prepared(delete(file).where(among(file.c.execution_id)).returning(file.c.execution_id))
_REMOVE_SEGMENTS = Prepared(
    delete(segment).where(segment.c.path > bindparam("low"), segment.c.path < bindparam("high"))
)


def remove(connection: Connection, uuids: dict[int, str]) -> set[int]:
    """All files of these executions, which are given by ID. Returns those that had any."""
    if ids := {number for (number,) in _REMOVE_FILES.rows(connection, ids=str(list(uuids)))}:
        # "0" is the character after "/".
        ranges = [{"low": _path(uuids[number], ""), "high": f"actions/{uuids[number]}0"} for number in ids]
        _REMOVE_SEGMENTS.change(connection, *ranges)
    return ids
