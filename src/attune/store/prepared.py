"""For the few statements that every execution needs: SQLAlchemy writes the SQL, once, and the driver runs it.

Going through `Connection.execute` each time costs several times what SQLite itself does.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection


class Prepared:
    """Values pass to the driver and back as they are, and rows are plain tuples."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._by_dialect: dict[str, tuple[str, dict[str, Any]]] = {}

    def rows(self, connection: Connection, **values: Any) -> Sequence[Any]:
        sql, constants = self._compiled(connection)
        cursor = connection.connection.cursor()
        cursor.execute(sql, constants | values)
        return cursor.fetchall()

    def change(self, connection: Connection, *each: dict[str, Any]) -> int:
        """Runs it once for each set of values, and returns the number of rows changed."""
        sql, constants = self._compiled(connection)
        cursor = connection.connection.cursor()
        cursor.executemany(sql, [constants | values for values in each])
        return cursor.rowcount

    def _compiled(self, connection: Connection) -> tuple[str, dict[str, Any]]:
        if (name := connection.dialect.name) not in self._by_dialect:
            compiled: Any = self._statement.compile(dialect=connection.dialect)
            constants = {key: bind.value for bind, key in compiled.bind_names.items() if not bind.required}
            # This writes in the few literals that SQLAlchemy leaves for the last moment.
            sql = compiled.construct_expanded_state(dict.fromkeys(compiled.bind_names.values()) | constants).statement
            self._by_dialect[name] = sql, constants
        return self._by_dialect[name]
