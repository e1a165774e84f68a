"""The cost of an execution with 100,000 pending against its cost with 10,000, turn by turn, on each database.

Half of what is pending cannot run: a quarter asks for workers that are not there, each for another, or for one of
ten sets of labels that none has. A quarter is held by concurrency limits.
It lies among the rest, and has the higher priority.
"""

import argparse
import statistics
import sys
from contextlib import ExitStack

from served import ADD, WORKER, additions, seconds_of_running, serving, submit

from support.servers import Postgres

TOLERANCE = 0.2
DEPTHS = (10_000, 100_000)
PACK = {
    "add.py": ADD,
    "held.yaml": "{concurrency: {limit: 1, by: [key]}, parameters: {key: {}}, timeout: 100000}",
    "held.sh": "sleep 100000",
}


def fill(api, depth):
    """Returns the IDs of those that can run."""
    api.post(f"/workers/{WORKER}/drain").raise_for_status()
    requests = []
    for number, addition in enumerate(additions("bench.add", depth // 2)):
        absent = {"on": f"absent-{number}"} if number % 4 else {"labels": {"zone": str(number % 40)}}
        held = {"action": "bench.held", "parameters": {"key": number % 4}}
        requests += [(held if number % 2 else addition | absent) | {"priority": 1}, addition]
    return submit(api, requests)[1::2]


def cost_of_a_turn(api, runnable, count):
    """Milliseconds for each execution. As many as ran are then submitted again."""
    api.post(f"/workers/{WORKER}/resume").raise_for_status()
    api.get(f"/executions/{runnable[count]}", params={"wait": 600}).raise_for_status()
    api.post(f"/workers/{WORKER}/drain").raise_for_status()
    records = []
    while (record := api.get(f"/executions/{runnable[0]}").json())["started"]:
        records.append(api.get(f"/executions/{runnable.pop(0)}", params={"wait": 600}).json())
        assert records[-1]["result"] == record["parameters"]["x"] + 1
    runnable += submit(api, additions("bench.add", len(records)))
    return 1000 * seconds_of_running(records) / len(records)


def measure(new_database, count, rounds):
    with ExitStack() as stack:
        apis = [stack.enter_context(serving({"bench": PACK}, new_database())) for _ in DEPTHS]
        sides = [(api, fill(api, depth)) for api, depth in zip(apis, DEPTHS, strict=True)]
        # In the first, the scheduler sets aside what the limits hold.
        first, *costs = [[cost_of_a_turn(*side, count) for side in sides] for _ in range(1 + rounds)]
        for api in apis:
            api.post(f"/workers/{WORKER}/drain")
            for record in api.get("/executions", params={"status": "running"}).json()["items"]:
                api.post(f"/executions/{record['id']}/cancel")
    return first, costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    missed = False
    with Postgres() as postgres:
        for name, new_database in ("PostgreSQL", postgres.new_database), ("SQLite", lambda: None):
            first, costs = measure(new_database, options.count, options.rounds)
            shallow, deep = map(statistics.median, zip(*costs, strict=True))
            ratio = statistics.median(ratios := [each[1] / each[0] for each in costs])
            print(
                f"{name:10} {shallow:.2f} ms with {DEPTHS[0]:,}   {deep:.2f} ms with {DEPTHS[1]:,}   ratio {ratio:.2f}"
                f" ({min(ratios):.2f} to {max(ratios):.2f})   first turn {first[0]:.2f} and {first[1]:.2f} ms"
            )
            missed |= abs(ratio - 1) > TOLERANCE
    print(f"target: within {TOLERANCE:.0%}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
