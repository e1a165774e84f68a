"""Brings a database to the schema of this release."""

from pathlib import Path

from sqlalchemy import Connection

from attune.model.errors import RefusedError
from attune.store.sqlite import SqliteFile
from attune.store.tables import REVISION


def bring_up_to_date(connection: Connection, file: SqliteFile) -> None:
    """The caller holds the file's turn, so of several first starts one migrates and the others find it done."""
    with connection.begin():
        tables = set(connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'table'").scalars())
        found = None
        if "alembic_version" in tables:
            found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if found == REVISION:
            return
        if found is None and tables:
            raise RefusedError(f"{file.path} is another program's database. Point database.url elsewhere.")
        if found is not None and found > REVISION:
            raise RefusedError(f"{file.path} was written by a newer release of Attune (schema {found}). Upgrade.")
        file.begin_write(connection)
        _migrate(connection)


def _migrate(connection: Connection) -> None:
    # Alembic takes longer to import than an action takes to run.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, REVISION)
