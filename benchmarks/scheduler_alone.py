"""The rate of one server and PostgreSQL with workers whose actions cost nothing, and what each part spends."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
from figures import Figures, by_turns
from served import ADD, WORKER, additions, await_all, checked_sums, serving, submit

from support import processes
from support.servers import Postgres

PROCESSES, SIZES = 8, (24, 200)
COUNT = 10_000


def make_room_for_them(postgres):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET max_connections = {5 * max(SIZES)}")
    postgres.stop()
    postgres.start()


def measure(figures, workers):
    with Postgres() as postgres, ExitStack() as stack:
        make_room_for_them(postgres)
        api = stack.enter_context(serving({"bench": {"add.py": ADD}}, postgres.new_database()))
        api.post(f"/workers/{WORKER}/drain").raise_for_status()
        command = [sys.executable, Path(__file__).with_name("null_workers.py")]
        options = {"env": api.env, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        fleet = [
            stack.enter_context(subprocess.Popen([*command, f"null{number}-", str(workers // PROCESSES)], **options))
            for number in range(PROCESSES)
        ]
        assert [each.stdout.readline() for each in fleet] == [b"ready\n"] * PROCESSES
        parts = {"the server": [api.server], "PostgreSQL": [postgres.process], "the workers": fleet}

        def spent():
            return {name: sum(processes.processor_seconds(each.pid) for each in part) for name, part in parts.items()}

        def turn():
            before, began = spent(), time.perf_counter()
            await_all(api, ids := submit(api, additions("bench.add", COUNT)))
            rate, after = COUNT / (time.perf_counter() - began), spent()
            checked_sums(api, ids)
            return {"rate": rate} | {name: 1000 * (after[name] - before[name]) / COUNT for name in parts}

        (turns,) = by_turns(3, {"all": turn}).values()
    figures.show(f"{workers} workers", [each["rate"] for each in turns], "{:.0f}/s")
    for name in parts:
        figures.show(f"  processor time of {name}, for each", [each[name] for each in turns], "{:.2f} ms")


if __name__ == "__main__":
    for size in SIZES:
        measure(Figures(), size)
