"""Procrastinate, whose jobs are rows in PostgreSQL. It stores no result, so a job fails unless its sum is right."""

import logging
import os
import time
from functools import partial

import procrastinate
import psycopg
from measuring import poll, serve

# It warns of an application in the main module, which is harmless where each task has a name.
logging.getLogger("procrastinate").setLevel(logging.ERROR)
application = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["DATABASE"]))


@application.task(name="add")
async def add(x, y, expected):
    assert x + y == expected


def rate(database, count):
    def with_status(*statuses):
        query = "SELECT count(*) FROM procrastinate_jobs WHERE status = ANY(%s::procrastinate_job_status[])"
        return database.execute(query, [list(statuses)]).fetchone()[0]

    database.execute("TRUNCATE procrastinate_jobs CASCADE")
    jobs, began = [{"x": number, "y": 1, "expected": number + 1} for number in range(count)], time.perf_counter()
    for start in range(0, count, 1000):
        add.batch_defer(*jobs[start : start + 1000])
    poll(lambda: not with_status("todo", "doing"))
    seconds = time.perf_counter() - began
    assert with_status("succeeded") == count
    return count / seconds


def main():
    with application.open():
        application.schema_manager.apply_schema()
        program = ["procrastinate", "--log-level", "error", "--app", "procrastinate_adding.application"]
        # The quickest on two cores, of five ways from four workers with one job each to one worker with ten.
        workers = [[*program, "worker", "--concurrency", "20"]] * 2
        serve(workers, rate=partial(rate, psycopg.connect(os.environ["DATABASE"], autocommit=True)))


if __name__ == "__main__":
    main()
