"""What a worker on PostgreSQL and RabbitMQ uses, with all its processes, in the minute after it has run an action."""

import sys
import time

from figures import Figures
from served import ADD, additions, await_all, checked_sums, serving, submit

from support import processes
from support.servers import Postgres, RabbitMq

SECONDS = 60


def main():
    with (
        Postgres() as postgres,
        RabbitMq() as rabbitmq,
        serving({"bench": {"add.py": ADD}}, postgres.new_database(), rabbitmq.url) as api,
    ):
        await_all(api, ids := submit(api, additions("bench.add", 1)))
        checked_sums(api, ids)
        family = [api.worker.pid, *processes.below(api.worker.pid)]
        size = sum(int(processes.status(pid)["VmRSS"].split()[0]) * 1024 for pid in family)
        before = processes.processor_seconds(api.worker.pid)
        time.sleep(SECONDS)
        share = (processes.processor_seconds(api.worker.pid) - before) / SECONDS
    (figures := Figures()).show("its share of a core", [share], "{:.2%}", under=0.01)
    figures.show(f"its resident memory, in {len(family)} processes", [size / 1e6], "{:.0f} MB", under=150)
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
