"""Restores a backup into an empty database, in one transaction."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from attune.common.disk import sync_folder
from attune.common.errors import AttuneError
from attune.config import Settings
from attune.home import files as home_files
from attune.model.limits import MIB
from attune.model.principal import local_user
from attune.server import copying
from attune.server.backup import archive, audit, empty_database, main_key, segments_part, sqlite_part, unfinished_work
from attune.server.backup.postgres_part import PostgresSource
from attune.server.backup.types import Manifest, RestoreResult
from attune.server.copying import Progress, Source
from attune.server.db import schema
from attune.server.db.backend import backend_of, connected
from attune.server.engine.artifacts import objects
from attune.server.engine.artifacts import store as artifact_store
from attune.server.engine.artifacts.objects import ObjectStore
from attune.server.keys.service import SETTING
from attune.server.pause import store as pause_store

_FOLDER_PREFIX = f"{objects.USUAL_FOLDER}/restored-"
_UNFINISHED_FOLDER_FILE = "restoring"
"""The file in the home that identifies the folder of `artifacts.store` which a restore is filling."""


def restore(settings: Settings, path: Path, key_file: Path | None, progress: Progress) -> RestoreResult:
    """Checks a backup and its key, and then makes the database of the settings a paused copy of it."""
    manifest = archive.check(path, progress)
    password = main_key.for_restoring(settings, manifest, key_file)
    store = objects.open_store(settings.artifacts.store)
    home_files.create(settings.home)
    key_installer = main_key.KeyInstaller(settings.home, password) if password else None

    backend = backend_of(settings, bypass_pooler=True)
    with connected(backend) as connection, path.open("rb", buffering=MIB) as file:
        with (
            empty_database.writing_alone(settings, backend, connection) as tx,
            _new_folder(settings.home, store) as folder,
        ):
            with _source_in(path, file, manifest) as source:
                row_counts = copying.replace_content(tx, backend.name, source, progress)
            progress("Upgrading the schema", 0, 1)
            schema.migrate(connection)
            copying.allow_long_transaction(tx)
            artifact_store.set_folder_of_objects(tx, folder)
            if store:
                segments_part.put_into_store(file, manifest["segments"], store, folder, progress)
            else:
                segments_part.put_into_database(tx, file, manifest["segments"], progress)
            counts = unfinished_work.end(tx, settings)
            pause_store.pause_restored(tx, local_user())
            audit.record(tx, "backup.restore", path, created=manifest["created"])
            if key_installer:
                key_installer.before_commit()
        if key_installer:
            key_installer.after_commit()

    key_place = str(key_installer.path) if key_installer else SETTING
    return RestoreResult(
        file=str(path),
        database=backend.name,
        created=manifest["created"],
        schema=manifest["schema"],
        executions=row_counts["execution"],
        abandoned=counts.abandoned,
        held=counts.held,
        key=key_place if manifest["key_hash"] else None,
        replaced_key=str(key_installer.replaced) if key_installer and key_installer.replaced else None,
        store_folder=folder if store and manifest["segments"]["count"] else None,
        missing_chunks=manifest["segments"]["missing"],
    )


def _source_in(path: Path, file: BinaryIO, manifest: Manifest) -> AbstractContextManager[Source]:
    database = manifest["database"]
    if database["kind"] == "sqlite":
        return sqlite_part.reading(path, manifest["schema"])
    return nullcontext(PostgresSource(file, database, manifest["schema"]))


@contextmanager
def _new_folder(home: Path, store: ObjectStore | None) -> Iterator[str]:
    """Gives a folder of `artifacts.store` that no other database uses. The block must end before the commit.

    If the block fails, the folder is removed. If the process is killed, the next restore in this home removes it.
    """
    folder_id = os.urandom(8).hex()
    if store is None:
        yield _FOLDER_PREFIX + folder_id
        return
    note = home / _UNFINISHED_FOLDER_FILE
    with suppress(FileNotFoundError):
        store.remove_all(_FOLDER_PREFIX + note.read_text())
    note.write_text(folder_id)
    try:
        yield _FOLDER_PREFIX + folder_id
    except BaseException:
        with suppress(AttuneError):
            store.remove_all(_FOLDER_PREFIX + folder_id)
            note.unlink()
        raise
    # A note that outlasted the commit could have a later restore remove the files of a database that is in use.
    note.unlink()
    sync_folder(home)
