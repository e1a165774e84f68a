"""200,000 executions in a row on each database: the memory, descriptors and processes after each 10,000.

Nine in ten are Python, and the rest shell, with a log. Every result is checked.
"""

import os
import statistics
import sys

from figures import Figures
from served import ADD, rate_of_adding, serving

from support import processes
from support.servers import Postgres, RabbitMq

STEPS, STEP = 20, 10_000
MOST_GROWTH = 1.05
PACK = {"python.py": ADD, "shell.sh": "echo $((PARAM_X + PARAM_Y))\n"}


def usage(api):
    family = [pid for top in {api.server.pid, api.worker.pid} for pid in (top, *processes.below(top))]
    return {
        "memory in MB": sum(map(processes.proportional_memory, family)) / 1e6,
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in family),
        "processes": len(family),
    }


def soak(figures, *servers):
    samples, rates = [], []
    with serving({"bench": PACK}, *servers) as api:
        for step in range(1, STEPS + 1):
            rates.append(statistics.median(rate_of_adding(api, "bench.python", 1000) for _ in range(9)))
            rate_of_adding(api, "bench.shell", STEP - 9000)
            samples.append(usage(api))
            print(
                f"{step * STEP:7,}  {rates[-1]:4.0f}/s",
                *(f"{name} {each:.0f}" for name, each in samples[-1].items()),
                sep="   ",
                flush=True,
            )
    for name, first in samples[0].items():
        growth = max(each[name] for each in samples) / first
        figures.show(f"{name}: the most / after the first {STEP:,}", [growth], "{:.3f}", at_most=MOST_GROWTH)


def main():
    figures = Figures()
    print("SQLite")
    soak(figures)
    print("PostgreSQL and RabbitMQ")
    with Postgres() as postgres, RabbitMq() as rabbitmq:
        soak(figures, postgres.new_database(), rabbitmq.url)
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
