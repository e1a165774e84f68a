"""Celery on RabbitMQ, with late acks, confirmed publishing and results in PostgreSQL."""

import json
import os
import subprocess
import sys
import time
from functools import partial

import psycopg
from celery import Celery, group
from measuring import PROCESSES, poll, serve

application = Celery(
    broker=os.environ["BROKER"], backend=os.environ["DATABASE"].replace("postgresql", "db+postgresql+psycopg")
)
application.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    broker_transport_options={"confirm_publish": True},
)


@application.task(name="fresh")
def add_in_a_fresh_python(x, y):
    # The quickest start that Python has, and the one that Attune's launcher makes once.
    command = [sys.executable, "-I", "-S", "-c", "import sys; print(int(sys.argv[1]) + int(sys.argv[2]))"]
    return int(subprocess.check_output([*command, str(x), str(y)]))


@application.task(name="shared")
def add(x, y):
    return x + y


def rate(database, task, count):
    database.execute("TRUNCATE celery_taskmeta")
    began = time.perf_counter()
    results = group(task.s(number, 1) for number in range(count)).delay().results
    poll(lambda: database.execute("SELECT count(*) FROM celery_taskmeta").fetchone()[0] == count)
    seconds = time.perf_counter() - began
    stored = dict(database.execute("SELECT task_id, result FROM celery_taskmeta"))
    assert [json.loads(stored[each.id]) for each in results] == list(range(1, count + 1))
    return count / seconds


def round_trip(database, number):
    began = time.perf_counter()
    done = "SELECT result FROM celery_taskmeta WHERE task_id = %s AND status = 'SUCCESS'"
    key = [add_in_a_fresh_python.delay(number, 1).id]
    poll(lambda: database.execute(done, key).fetchone(), pause=0.001)
    seconds = time.perf_counter() - began
    assert json.loads(database.execute(done, key).fetchone()[0]) == number + 1
    return seconds


def main():
    # Its processes would otherwise race to create the tables.
    application.AsyncResult("none").ready()
    # Its own `get` looks twice a second, and opens a connection for each look.
    database = psycopg.connect(os.environ["DATABASE"], autocommit=True)
    os.environ["C_FORCE_ROOT"] = "1"
    serve(
        [["celery", "--app", "celery_adding", "worker", "--concurrency", str(PROCESSES), "--loglevel", "ERROR"]],
        fresh=partial(rate, database, add_in_a_fresh_python),
        shared=partial(rate, database, add),
        round_trip=partial(round_trip, database),
    )


if __name__ == "__main__":
    main()
