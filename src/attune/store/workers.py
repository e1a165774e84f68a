"""Workers and their incarnations."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, case, delete, exists, func, insert, select, update

from attune.model import jsontext
from attune.model.clock import now, timestamp
from attune.model.worker import Registration
from attune.store.prepared import Prepared
from attune.store.tables import AnyRow, execution, incarnation, worker


@dataclass(slots=True)
class Incarnation:
    id: str
    name: str
    environment_id: int
    temporary: bool
    directory: str
    slots: int
    heartbeat_interval: float
    last_heartbeat: str
    load: int
    """The executions that are assigned to it or running on it."""
    runtimes: list[str]


_LOAD = (
    select(func.count())
    .where(execution.c.incarnation == incarnation.c.id, execution.c.finished.is_(None))
    .scalar_subquery()
)
i = incarnation.c
_INCARNATIONS = Prepared(
    select(
        *(i.id, worker.c.name, worker.c.environment_id, i.temporary, i.directory, i.slots),
        *(i.heartbeat_interval, i.last_heartbeat, _LOAD, i.runtimes),
    ).join_from(incarnation, worker)
)


def incarnations(connection: Connection) -> list[Incarnation]:
    return [Incarnation(*row[:-1], json.loads(row[-1])) for row in _INCARNATIONS.rows(connection)]  # type: ignore[call-arg]


def register(connection: Connection, environment: int, registration: Registration) -> None:
    moment = timestamp(now())
    details = {
        "worker_type": registration.worker_type,
        "runtime_id": registration.runtime_id,
        "host": registration.host,
        "port": registration.port,
        "status": "active",
        "capabilities": jsontext.dump({"runtimes": registration.runtimes, "max_concurrent_tasks": registration.slots}),
        "labels": jsontext.dump(registration.labels),
        "last_heartbeat": moment,
    }
    known = update(worker).where(worker.c.environment_id == environment, worker.c.name == registration.name)
    new = insert(worker).values(environment_id=environment, name=registration.name)
    worker_id = (
        connection.execute(known.returning(worker.c.id), details).scalar()
        or connection.execute(new.returning(worker.c.id), details).scalar_one()
    )
    connection.execute(
        insert(incarnation),
        {
            "id": registration.incarnation,
            "worker_id": worker_id,
            "temporary": registration.temporary,
            "directory": registration.directory,
            "runtimes": jsontext.dump(registration.runtimes),
            "slots": registration.slots,
            "heartbeat_interval": registration.heartbeat_interval,
            "last_heartbeat": moment,
        },
    )


def heartbeat(connection: Connection, holder: str) -> bool:
    """False if it has been given up as lost."""
    beat = {"last_heartbeat": timestamp(now())}
    worker_id = connection.execute(update(incarnation).where(i.id == holder).returning(i.worker_id), beat).scalar()
    if worker_id is not None:
        connection.execute(update(worker).where(worker.c.id == worker_id), beat)
    return worker_id is not None


def close_slots(connection: Connection, holder: str) -> None:
    connection.execute(update(incarnation).where(i.id == holder).values(slots=0))


def remove(connection: Connection, holder: str) -> None:
    worker_id = connection.execute(delete(incarnation).where(i.id == holder).returning(i.worker_id)).scalar()
    status = case((exists().where(i.worker_id == worker_id), "active"), else_="inactive")
    connection.execute(update(worker).where(worker.c.id == worker_id).values(status=status))


def of_environment(connection: Connection, environment: int) -> Sequence[AnyRow]:
    return connection.execute(
        select(worker).where(worker.c.environment_id == environment).order_by(worker.c.name)
    ).all()


def all_names(connection: Connection) -> list[str]:
    return list(connection.execute(select(worker.c.name).distinct()).scalars())
