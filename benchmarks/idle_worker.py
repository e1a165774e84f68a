"""What a worker on PostgreSQL and RabbitMQ uses, with all its processes, in the minute after it has run an action."""

import os
import sys
import time
from pathlib import Path

from served import ADD, additions, await_all, checked_sums, serving, submit

from support import processes
from support.servers import Postgres, RabbitMq

MOST_OF_A_CORE = 0.01
MOST_BYTES = 150e6
SECONDS = 60


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def main():
    with (
        Postgres() as postgres,
        RabbitMq() as rabbitmq,
        serving({"bench": {"add.py": ADD}}, postgres.new_database(), rabbitmq.url) as api,
    ):
        await_all(api, ids := submit(api, additions("bench.add", 1)))
        checked_sums(api, ids)

        def family():
            return [api.worker.pid, *processes.below(api.worker.pid)]

        sizes = [int(processes.status(pid)["VmRSS"].split()[0]) * 1024 for pid in family()]
        before = sum(map(processor_seconds, family()))
        time.sleep(SECONDS)
        share = (sum(map(processor_seconds, family())) - before) / SECONDS
    print(f"{share:.2%} of a core (target: under {MOST_OF_A_CORE:.0%})")
    print(f"{sum(sizes) / 1e6:.0f} MB resident in {len(sizes)} processes (target: under {MOST_BYTES / 1e6:.0f} MB)")
    return 0 if share < MOST_OF_A_CORE and sum(sizes) < MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
