from sqlalchemy import Connection, select

from attune.model.caller import Environment
from attune.store.tables import environment


def by_name(connection: Connection) -> dict[str, Environment]:
    return {row.name: Environment(row.id, row.uuid, row.name) for row in connection.execute(select(environment))}
