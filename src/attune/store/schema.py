"""Brings a database to the schema of this release."""

from contextlib import nullcontext
from pathlib import Path

from sqlalchemy import Connection

from attune.model.errors import RefusedError
from attune.store.sqlite import SqliteFile
from attune.store.tables import REVISION


def open_up_to_date(file: SqliteFile) -> Connection:
    """Of several first starts, one migrates and the others find it done. One that only reads waits for nobody."""
    with nullcontext() if file.path.stat().st_size else file.turn():
        connection = file.engine.connect()
    with connection.begin():
        if _is_current(connection, file):
            return connection
    with file.turn(), connection.begin():
        file.begin_write(connection)
        if not _is_current(connection, file):
            _migrate(connection)
    return connection


def _is_current(connection: Connection, file: SqliteFile) -> bool:
    tables = set(connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'table'").scalars())
    found = None
    if "alembic_version" in tables:
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found is None and tables:
        raise RefusedError(f"{file.path} is another program's database. Point database.url elsewhere.")
    if found is not None and found > REVISION:
        raise RefusedError(f"{file.path} was written by a newer release of Attune (schema {found}). Upgrade.")
    return found == REVISION


def _migrate(connection: Connection) -> None:
    # Alembic takes longer to import than an action takes to run.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, REVISION)
