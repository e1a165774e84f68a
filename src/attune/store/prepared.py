"""For the few statements that every execution needs: SQLAlchemy writes the SQL, once, and the driver runs it.

Going through `Connection.execute` each time costs several times what SQLite itself does.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection, bindparam, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from attune.store.tables import Text


class _Among(FunctionElement[Any]):
    inherit_cache = True


def among(column: Any, name: str = "ids") -> Any:
    """IN, for a list of numbers that is passed as `str(list)`, so that one statement fits every length."""
    return _Among(column, bindparam(name, type_=Text))


@compiles(_Among)
def _compile_among(element: _Among, compiler: Any, **options: Any) -> str:
    column, numbers = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "postgresql":
        return f"{column} = ANY(translate({numbers}, '[]', '{{}}')::bigint[])"
    return f"{column} IN (SELECT value FROM json_each({numbers}))"


def upsert(table: str, key: Sequence[str], *others: str, keeping: Sequence[str] = ()) -> "Prepared":
    """Both databases spell it alike, but SQLAlchemy has a construct for each."""
    names = [*key, *others, *keeping]
    columns, unique = (", ".join(f'"{name}"' for name in each) for each in (names, key))
    return Prepared(
        text(
            f"INSERT INTO {table} ({columns}) VALUES ({', '.join(f':{name}' for name in names)})"
            f" ON CONFLICT ({unique}) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in others)}"
        )
    )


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
        if len(each) == 1:
            cursor.execute(sql, constants | each[0])
        else:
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
