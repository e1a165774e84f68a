"""Stores logs and attached files as segments, under the path `actions/{uuid}/{name}`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import LargeBinary, bindparam, cast, delete, insert, select, text, update

from attune.common.formats import jsontext
from attune.model.outcome import Report, Segment
from attune.server.db.prepared import PreparedStatement, in_ids, in_texts, upsert
from attune.server.db.tables import discarded, file, segment
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.engine.artifacts.objects import USUAL_FOLDER
from attune.server.engine.artifacts.tables import object_folder

# The values of the column `format`. The data of an external segment is in `artifacts.store`.
_PLAIN = 1
_SEALED = 2
_EXTERNAL_PLAIN = 3
_EXTERNAL_SEALED = 4
SEALED_FORMATS = (_SEALED, _EXTERNAL_SEALED)
EXTERNAL_FORMATS = (_EXTERNAL_PLAIN, _EXTERNAL_SEALED)

# A segment that is sent again starts at the same offset, and may have grown since.
_ADD_SEGMENT = upsert("segment", ("path", "offset"), "data", "format")
_SET_SIZE = upsert("file", ("execution_id", "name"), "size", keeping=["stored", "holds_secret"])
_SIZES = PreparedStatement(
    select(file.c.execution_id, file.c.name, file.c.size)
    .where(in_ids(file.c.execution_id), file.c.size.is_not(None))
    .order_by(file.c.execution_id, file.c.name)
)
_HAS_PATH = segment.c.path == bindparam("path")
_FIRST_OFFSET = (
    select(segment.c.offset)
    .where(_HAS_PATH, segment.c.offset <= bindparam("start"))
    .order_by(segment.c.offset.desc())
    .limit(1)
    .scalar_subquery()
)
_SEGMENTS = (
    select(segment.c.offset, segment.c.format, cast(segment.c.data, LargeBinary))
    .where(_HAS_PATH, segment.c.offset >= _FIRST_OFFSET, segment.c.offset < bindparam("end"))
    .where(segment.c.format.between(_PLAIN, _EXTERNAL_SEALED))
    .order_by(segment.c.offset)
)
_ALL_SEGMENTS = (
    select(segment.c.path, segment.c.offset, segment.c.format, cast(segment.c.data, LargeBinary))
    .where(in_texts(segment.c.path, "paths"), segment.c.format.between(_PLAIN, _EXTERNAL_SEALED))
    .order_by(segment.c.path, segment.c.offset)
)


class SegmentRow(NamedTuple):
    offset: int
    is_sealed: bool
    data: bytes | None
    """None if the data is in `artifacts.store`."""


class SegmentKey(NamedTuple):
    uuid: str
    name: str
    offset: int


def path_of(uuid: str, name: str) -> str:
    return f"actions/{uuid}/{name}"


def _format_of(piece: Segment) -> int:
    is_sealed = piece.clear_size is not None
    if piece.is_external:
        return _EXTERNAL_SEALED if is_sealed else _EXTERNAL_PLAIN
    return _SEALED if is_sealed else _PLAIN


def append(tx: WriteTx, reports: list[Report]) -> None:
    """Stores the reports' segments, and the sizes that their files then have."""
    pieces = [(report, piece) for report in reports for piece in report.segments]
    if not pieces:
        return
    now = tx.now()
    segment_rows = [
        {
            "path": path_of(report.uuid, piece.name),
            "offset": piece.offset,
            "format": _format_of(piece),
            "data": b"" if piece.is_external else piece.data,
        }
        for report, piece in pieces
    ]
    file_rows = [
        {
            "execution_id": report.id,
            "name": piece.name,
            "size": piece.offset + piece.size if piece.readable else None,
            "stored": now,
            "holds_secret": piece.holds_secret,
        }
        for report, piece in pieces
    ]
    _ADD_SEGMENT.change(tx, *segment_rows)
    _SET_SIZE.change(tx, *file_rows)


def sizes(tx: ReadTx, ids: list[int]) -> dict[int, dict[str, int]]:
    """Returns the sizes of executions' readable files, by execution and name."""
    if not ids:
        return {}
    by_execution: dict[int, dict[str, int]] = {}
    for execution_id, name, size in _SIZES.rows(tx, ids=str(ids)):
        by_execution.setdefault(execution_id, {})[name] = size
    return by_execution


def holding_secrets(tx: ReadTx, execution_id: int) -> set[str]:
    """Returns the names of an execution's files that hold a secret."""
    query = select(file.c.name).where(file.c.execution_id == execution_id, file.c.holds_secret)
    return set(tx.execute(query).scalars())


def names(tx: ReadTx, execution_id: int) -> set[str]:
    """Returns the names of an execution's files, with those that have not yet arrived in full."""
    return set(tx.execute(select(file.c.name).filter_by(execution_id=execution_id)).scalars())


def segments(tx: ReadTx, uuid: str, name: str, start: int, end: int) -> list[SegmentRow]:
    """Returns the segment that holds `start`, and those after it that begin before `end`."""
    rows = tx.execute(_SEGMENTS, {"path": path_of(uuid, name), "start": start, "end": end})
    return [_segment_row(*row) for row in rows]


def all_segments(tx: ReadTx, paths: list[str]) -> dict[str, list[SegmentRow]]:
    """Returns every segment of these files, by their paths."""
    by_path = defaultdict(list)
    for path, offset, stored_format, data in tx.execute(_ALL_SEGMENTS, {"paths": jsontext.dump(paths)}):
        by_path[path].append(_segment_row(offset, stored_format, data))
    return by_path


def _segment_row(offset: int, stored_format: int, data: bytes) -> SegmentRow:
    return SegmentRow(offset, stored_format in SEALED_FORMATS, None if stored_format in EXTERNAL_FORMATS else data)


_REMOVE_FILES = PreparedStatement(delete(file).where(in_ids(file.c.execution_id)).returning(file.c.execution_id))
_IN_RANGE = (segment.c.path > bindparam("low"), segment.c.path < bindparam("high"))
_REMOVE_SEGMENTS = PreparedStatement(delete(segment).where(*_IN_RANGE))
_DISCARD = PreparedStatement(
    text(f"""
        INSERT INTO discarded (uuid) SELECT CAST(:uuid AS text)
        WHERE EXISTS (SELECT 1 FROM segment WHERE path > :low AND path < :high AND format >= {_EXTERNAL_PLAIN})
        ON CONFLICT DO NOTHING""")
)


def remove(tx: WriteTx, uuids: dict[int, str]) -> set[int]:
    """Deletes the files of executions, which `uuids` gives by ID. Returns the IDs of those that had any.

    Executions with external segments are noted in the table `discarded`, for their objects to be removed later.
    """
    ids = {execution_id for (execution_id,) in _REMOVE_FILES.rows(tx, ids=str(list(uuids)))}
    if ids:
        ranges = [_path_range(uuids[execution_id]) for execution_id in ids]
        _DISCARD.change(tx, *ranges)
        _REMOVE_SEGMENTS.change(tx, *ranges)
    return ids


def _path_range(uuid: str) -> dict[str, str]:
    """Returns the parameters that select all paths of an execution. "0" is the character after "/"."""
    return {"uuid": uuid, "low": f"actions/{uuid}/", "high": f"actions/{uuid}0"}


def to_discard(tx: ReadTx, count: int) -> list[str]:
    """Returns the UUIDs of up to `count` executions whose objects are yet to be removed from `artifacts.store`."""
    return list(tx.execute(select(discarded.c.uuid).limit(count)).scalars())


def forget_discarded(tx: WriteTx, uuids: list[str]) -> None:
    tx.execute(delete(discarded).where(discarded.c.uuid.in_(uuids)))


def folder_of_objects(tx: ReadTx) -> str:
    """Returns the folder of `artifacts.store` in which this database keeps its objects."""
    return tx.execute(select(object_folder.c.path)).scalar() or USUAL_FOLDER


def set_folder_of_objects(tx: WriteTx, folder: str) -> None:
    """Starts a new folder, and forgets what was still to be removed from the last one."""
    tx.execute(delete(discarded))
    tx.execute(delete(object_folder))
    tx.execute(insert(object_folder), {"path": folder})


def external_segments(tx: ReadTx) -> Iterator[SegmentKey]:
    """Yields every segment whose data is in `artifacts.store`."""
    query = select(segment.c.path, segment.c.offset).where(segment.c.format >= _EXTERNAL_PLAIN)
    for path, offset in tx.execute(query.execution_options(yield_per=1000)):
        _, uuid, name = path.split("/", 2)
        yield SegmentKey(uuid, name, offset)


_INTERNAL_FORMAT = segment.c.format - (_EXTERNAL_PLAIN - _PLAIN)
_MAKE_INTERNAL = PreparedStatement(
    update(segment)
    .where(segment.c.path == bindparam("of_path"), segment.c.offset == bindparam("at_offset"))
    .values(data=bindparam("content"), format=_INTERNAL_FORMAT)
)


def empty_external_segments(tx: WriteTx) -> None:
    """Makes each external segment an empty one in the database. It then reads as one whose object is missing does."""
    emptied = update(segment).where(segment.c.format >= _EXTERNAL_PLAIN)
    tx.execute(emptied.values(data=b"", format=_INTERNAL_FORMAT))


def make_internal(tx: WriteTx, key: SegmentKey, data: bytes) -> None:
    """Stores the data of an external segment in the database."""
    _MAKE_INTERNAL.rows(tx, of_path=path_of(key.uuid, key.name), at_offset=key.offset, content=data)
