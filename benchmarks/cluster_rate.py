"""Attune on PostgreSQL and RabbitMQ against Celery with a fresh Python a task, turn by turn on the same servers.

The clock runs from the first submission to the last finished record. Every result is checked.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from served import ADD, additions, await_all, checked_sums, serving, submit

from support.servers import Postgres, RabbitMq

TARGET = 5
PEERS = Path(__file__).with_name("peers")
PEERS_PYTHON = PEERS.parent.parent / ".tools/peers/bin/python"


@contextmanager
def celery(database, broker):
    """Gives a function from a number of tasks to their rate."""
    options = {
        "cwd": PEERS,
        "env": os.environ | {"DATABASE": database, "BROKER": broker, "C_FORCE_ROOT": "1"},
        "text": True,
    }
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        client = stack.enter_context(subprocess.Popen([PEERS_PYTHON, "celery_adding.py"], **options, **pipes))
        client.stdout.readline()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [PEERS_PYTHON, "-m", "celery", "--quiet", "--app", "celery_adding", "worker", "--concurrency", "4"]
        stack.callback(
            stack.enter_context(subprocess.Popen([*command, "--loglevel", "ERROR"], **options, **quiet)).terminate
        )

        def rate(count):
            print(count, file=client.stdin, flush=True)
            return float(client.stdout.readline())

        yield rate


def our_rate(api, count):
    requests, began = additions("bench.add", count), time.perf_counter()
    await_all(api, ids := submit(api, requests))
    seconds = time.perf_counter() - began
    checked_sums(api, ids)
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="Celery gets a fifth as many.")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with (
        Postgres() as postgres,
        RabbitMq() as rabbitmq,
        serving({"bench": {"add.py": ADD}}, postgres.new_database(), rabbitmq.url) as api,
        celery(postgres.new_database(), rabbitmq.url) as their_rate,
    ):
        our_rate(api, 200), their_rate(50)
        rates = [(our_rate(api, options.count), their_rate(options.count // 5)) for _ in range(options.rounds)]
    rows = [(ours, theirs, ours / theirs) for ours, theirs in rates]
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    for label, row in *(("", row) for row in rows), ("medians", medians):
        print("{:7} Attune {:4.0f}/s   Celery {:3.0f}/s   {:4.1f} times".format(label, *row))
    print(f"target: {TARGET} times or more")
    return 0 if medians[2] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
