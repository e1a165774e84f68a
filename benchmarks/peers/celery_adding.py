"""Celery's side, in the peers' own environment: its task, and a client that times as many as each line of stdin says."""

import os
import subprocess
import sys
import time

from celery import Celery, group

application = Celery(
    broker=os.environ["BROKER"], backend=os.environ["DATABASE"].replace("postgresql", "db+postgresql+psycopg")
)
application.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    broker_transport_options={"confirm_publish": True},
    # Pooled connections, which its default is not.
    database_engine_options={"pool_size": 2},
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
    for count in map(int, sys.stdin):
        began = time.perf_counter()
        results = group(add.s(number, 1) for number in range(count)).delay().results
        # Looking at each as it comes would take the workers' processor time.
        for result in results[:-17:-1]:
            result.get(interval=0.05)
        seconds = time.perf_counter() - began
        assert [each.get() for each in results] == list(range(1, count + 1))
        print(count / seconds, flush=True)
