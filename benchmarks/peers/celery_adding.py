"""Celery's side, in the peers' own environment: its task, and a client that times as many as stdin says."""

import json
import os
import subprocess
import sys
import time

import psycopg
from celery import Celery, group

application = Celery(
    broker=os.environ["BROKER"], backend=os.environ["DATABASE"].replace("postgresql", "db+postgresql+psycopg")
)
application.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    broker_transport_options={"confirm_publish": True},
)


@application.task(name="add")
def add(x, y):
    # The quickest start that Python has, and the one that Attune's launcher makes once.
    command = [sys.executable, "-I", "-S", "-c", "import sys; print(int(sys.argv[1]) + int(sys.argv[2]))"]
    return int(subprocess.check_output([*command, str(x), str(y)]))


if __name__ == "__main__":
    # Its processes would otherwise race to create the tables.
    application.AsyncResult("none").ready()
    print("ready", flush=True)
    # Its own `get` opens a connection for each look, which would take its workers' processor time.
    database = psycopg.connect(os.environ["DATABASE"], autocommit=True)
    for count in map(int, sys.stdin):
        database.execute("TRUNCATE celery_taskmeta")
        began = time.perf_counter()
        results = group(add.s(number, 1) for number in range(count)).delay().results
        while database.execute("SELECT count(*) FROM celery_taskmeta").fetchone()[0] < count:
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        stored = dict(database.execute("SELECT task_id, result FROM celery_taskmeta"))
        assert [json.loads(stored[each.id]) for each in results] == list(range(1, count + 1))
        print(count / seconds, flush=True)
