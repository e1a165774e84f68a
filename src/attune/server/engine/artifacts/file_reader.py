"""Reads a stored file from its segments, decrypts them, and detects damage."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from attune.common.errors import CorruptDataError
from attune.crypto.sealing import DataKey
from attune.model.execution import SEGMENT_SIZE
from attune.server.db.database import Database
from attune.server.engine.artifacts import store
from attune.server.engine.artifacts.external_store import ExternalArtifactStore


@dataclass(frozen=True)
class StoredFile:
    """A log or an attached file of the execution `uuid`."""

    uuid: str
    name: str
    size: int
    key: DataKey | None = None
    """None if it is stored in the clear."""
    is_complete: bool = False
    """Whether its worker wrote it to the end. A log whose worker died has no last segment, and that is not damage."""

    @property
    def has_marked_end(self) -> bool:
        """Whether its last segment must say that it is the last, which reveals a file that has been cut short."""
        return self.is_complete and self.key is not None


class ShortFile(NamedTuple):
    """A file with all that the database has of it."""

    file: StoredFile
    segments: list[store.SegmentRow]


class LoadedSegment(NamedTuple):
    offset: int
    is_sealed: bool
    data: bytes


async def load_segments(
    database: Database, external: ExternalArtifactStore, file: StoredFile, start: int, end: int
) -> list[LoadedSegment]:
    """Returns the segment that holds `start`, and those after it that begin before `end`."""
    return await _with_data(external, file, await database.read(store.segments, file.uuid, file.name, start, end))


async def _with_data(
    external: ExternalArtifactStore, file: StoredFile, rows: list[store.SegmentRow]
) -> list[LoadedSegment]:
    loaded = []
    for row in rows:
        data = await external.get(file.uuid, file.name, row.offset) if row.data is None else row.data
        loaded.append(LoadedSegment(row.offset, row.is_sealed, data))
    return loaded


async def read(database: Database, external: ExternalArtifactStore, file: StoredFile, start: int) -> bytes:
    """Returns the bytes from `start` to the next multiple of `SEGMENT_SIZE`.

    It stops short of damage, which the next call raises.
    """
    end = min(file.size, start - start % SEGMENT_SIZE + SEGMENT_SIZE)
    # The segment that marks the end may be empty, and then begins at the file's size.
    segments_end = end + 1 if end == file.size else end
    segments = await load_segments(database, external, file, start, segments_end)
    if file.key:
        return await asyncio.to_thread(_join, file, segments, start, end)
    return _join(file, segments, start, end)


async def read_short(external: ExternalArtifactStore, short: ShortFile) -> bytes:
    """Returns the whole of a short file. It raises at any damage."""
    file = short.file
    data = _join(file, await _with_data(external, file, short.segments), 0, file.size)
    if len(data) < file.size:
        raise _damage(file, len(data), "the rest cannot be read")
    return data


def _join(file: StoredFile, segments: list[LoadedSegment], start: int, end: int) -> bytes:
    """Returns the bytes from `start` to `end`, or those before any damage. It raises if there are none."""
    data = bytearray()
    wanted = end - start
    try:
        saw_end_mark = False
        for offset, is_sealed, content in segments:
            position = start + len(data)
            if is_sealed != (file.key is not None) or offset > position:
                break
            if file.key:
                content, saw_end_mark = file.key.open_segment(file.name, offset, content)
            data += content[position - offset :]
        if len(data) < wanted:
            raise _damage(file, start + len(data), "a segment is missing or cut short, or was deleted just now")
        if file.has_marked_end and end == file.size and (not saw_end_mark or len(data) > wanted):
            raise _damage(file, end, "its end is missing")
    except CorruptDataError:
        # The file's last byte is withheld. A reader that had every byte would not ask again, and never get the error.
        del data[max(file.size - start - 1, 0) :]
        if not data:
            raise
    return bytes(data[:wanted])


def _damage(file: StoredFile, offset: int, cause: str) -> CorruptDataError:
    return CorruptDataError(f"{file.name} is damaged at byte {offset:,}: {cause}.")
