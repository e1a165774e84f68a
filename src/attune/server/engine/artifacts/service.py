"""Lists, reads, follows and deletes the logs and files of executions."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from attune.common.background.pacer import Pacer
from attune.common.errors import AttuneError, ForbiddenError, NotFoundError, RefusedError, did_you_mean, shorten
from attune.crypto.sealing import DataKey, key_that_opens
from attune.home import spool
from attune.model.execution import STDERR, STDOUT, UNFINISHED
from attune.model.principal import Principal, Right
from attune.model.workers.lost_output import DELETED
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.sqlite import reserve
from attune.server.db.transaction import WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.db.watches import Watches
from attune.server.engine.artifacts import file_reader, store
from attune.server.engine.artifacts.external_store import ExternalArtifactStore
from attune.server.engine.artifacts.file_reader import ShortFile, StoredFile
from attune.server.engine.artifacts.log_stream import LogEvent, LogStream, Position, Progress, stored_file
from attune.server.engine.artifacts.shared_files import SharedFiles
from attune.server.engine.artifacts.types import DataKeyReply, FileContent, FileReply
from attune.server.engine.lifecycle import locking, report_store
from attune.server.engine.records import decryption
from attune.server.engine.records.service import Records
from attune.server.keys.service import KeyManager

_LONGEST_SHORT_LOG = 32 * 1024


class Artifacts:
    """The verbs for logs and files. Each takes an execution's ID or UUID as `key`."""

    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        pacer: Pacer,
        records: Records,
        external: ExternalArtifactStore,
        key_manager: KeyManager,
        base_dir: Path,
    ) -> None:
        self._external = external
        self._database = database
        self._pacer = pacer
        self._files = SharedFiles(database, external, pacer)
        self._watches = Watches[Progress](wakeups)
        self._records = records
        self._key_manager = key_manager
        self._base_dir = base_dir

    async def list_files(self, principal: Principal, key: str) -> list[FileReply]:
        principal.require(Right.LOOK)
        progress = await self._records.progress(principal, key)
        execution_id = progress.rows[0].id
        secret_files = await self._database.read(store.holding_secrets, execution_id)
        sizes = progress.files.get(execution_id, {})
        return [FileReply(name=name, size=size, holds_secret=name in secret_files) for name, size in sizes.items()]

    async def open(self, principal: Principal, key: str, name: str, start: int) -> FileContent:
        """Returns a file from the offset `start`. For a log that is still growing, that is what there is now."""
        principal.require(Right.LOOK)
        progress = await self._records.progress(principal, key)
        execution_id = progress.rows[0].id
        sizes = progress.files.get(execution_id, {})
        if name not in sizes:
            raise NotFoundError(f"Execution {execution_id} has no file {shorten(name)!r}.{did_you_mean(name, sizes)}")
        file = stored_file(progress, name)
        if name in await self._database.read(store.holding_secrets, execution_id):
            if not principal.has(Right.ADMINISTER):
                raise ForbiddenError(f"The file {shorten(name)} holds a secret, so only an admin can get it.")
            file = replace(file, key=file.key or await self._key_of_secret_file(file))
        start = min(start, file.size)
        chunks = self._chunks(principal.user, file, start)
        # The first chunk is read before any header is sent, so that damage there can still become an error response.
        await anext(chunks)
        return FileContent(file.size - start, chunks)

    async def _chunks(self, user: str, file: StoredFile, offset: int) -> AsyncIterator[bytes]:
        """Yields an empty chunk once it has read the first, and then the file's content."""
        with self._files.reading(file.uuid):
            chunk = await self._files.piece(user, file, offset)
            yield b""
            yield chunk
            while (offset := offset + len(chunk)) < file.size:
                chunk = await self._files.piece(user, file, offset)
                yield chunk

    async def start_of_text(self, principal: Principal, key: str, name: str, most_bytes: int) -> str:
        """Returns the beginning of a file, such as a log, as text."""
        data = bytearray()
        async for chunk in (await self.open(principal, key, name, 0)).chunks:
            data += chunk
            if len(data) >= most_bytes:
                break
        return data[:most_bytes].decode(errors="replace")

    async def short_logs(self, principal: Principal, ids: list[int]) -> dict[tuple[int, str], ShortFile]:
        """Reads the short logs of many executions together, and returns them by ID and name for `text_of`."""
        progress = await self._records.progress_with_files(principal, ids)
        files = {}
        for row in progress.rows:
            for name, size in progress.files.get(row.id, {}).items():
                if name in (STDOUT, STDERR) and size <= _LONGEST_SHORT_LOG:
                    # If its key cannot be had, whoever opens it by itself is told why.
                    with suppress(AttuneError):
                        files[row.id, name] = stored_file(replace(progress, rows=[row]), name)
        paths = {key: store.path_of(file.uuid, file.name) for key, file in files.items()}
        segments = await self._database.read(store.all_segments, list(paths.values()))
        return {key: ShortFile(file, segments.get(paths[key], [])) for key, file in files.items()}

    async def text_of(self, log: ShortFile) -> str:
        return (await file_reader.read_short(self._external, log)).decode(errors="replace")

    async def _key_of_secret_file(self, file: StoredFile) -> DataKey | None:
        """Returns the key that opens a file's first segment, or None if the file was stored in the clear."""
        segments = await file_reader.load_segments(self._database, self._external, file, 0, 1)
        if not segments or not segments[0].is_sealed:
            return None
        keys = await self._database.read(self._key_manager.keys_for_secret_files, file.uuid)
        return await asyncio.to_thread(key_that_opens, keys, file.name, segments[0].data)

    async def data_key(self, principal: Principal, key: str) -> DataKeyReply:
        """Returns the keys to the encrypted files that stay on an execution's worker."""
        principal.require(Right.ADMINISTER)
        progress = await self._records.progress(principal, key)
        row = progress.rows[0]
        if own_key := decryption.data_key(progress, row):
            data_keys = [own_key]
        elif await self._database.read(self._key_manager.keyring_if_any):
            data_keys = await self._database.read(self._key_manager.keys_for_secret_files, row.uuid)
        else:
            raise NotFoundError(f"Execution {row.id} is not encrypted.")
        newest, *former = [data_key.key.hex() for data_key in data_keys]
        return DataKeyReply(uuid=row.uuid, key=newest, former_keys=former)

    async def follow(self, principal: Principal, key: str, position: Position) -> AsyncGenerator[LogEvent | None, None]:
        """Returns the events of an execution from `position` on, as `LogStream.events` describes them.

        An unknown execution is refused here, before the stream begins.
        """
        principal.require(Right.LOOK)
        row = (await self._records.progress(principal, key)).rows[0]

        # Who may see an execution follows from columns that never change, so its followers can share each reading.
        async def read() -> Progress:
            async with self._pacer.turn(principal.user):
                return Progress(await self._records.progress(principal, str(row.id)))

        readings = self._watches.follow(row.id, topics.progress_of(row.id), read)
        return LogStream(self._files, self._pacer, principal.user, position).events(row.uuid, readings)

    async def delete(self, principal: Principal, key: str) -> list[FileReply]:
        """Deletes a finished execution's logs and files, and returns what they were. Its record says who did it."""
        principal.require(Right.ADMINISTER)
        row = (await self._records.progress(principal, key)).rows[0]
        if row.status in UNFINISHED:
            raise RefusedError(f"Execution {row.id} is {row.status}. Wait for it or cancel it first.", 409)
        deleted = await self.list_files(principal, key)
        if row.worker:
            # On a full disk this makes room for the write. It ignores failure, which the second removal below raises.
            await asyncio.to_thread(spool.remove_each, self._base_dir, [(row.worker, row.id)])
        await reserve.delete(self._database, remove_files, {row.id: row.uuid}, f"{DELETED} by {principal.user}.")
        await self._external.discard()
        if row.worker:
            await asyncio.to_thread(spool.remove, self._base_dir, row.worker, row.id)
        return deleted


def remove_files(tx: WriteTx, uuids: dict[int, str], note: str) -> set[int]:
    """Deletes executions' files, adds `note` to the record of each that had any, and returns their IDs."""
    # A worker's late report locks a record before its files. The same order here prevents a deadlock.
    locking.lock(tx, list(uuids))
    had_files = store.remove(tx, uuids)
    for execution_id in had_files:
        report_store.add_message(tx, execution_id, note)
    return had_files
