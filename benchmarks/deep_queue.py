"""The cost of an execution with 100,000 pending against its cost with 10,000, turn by turn, on each database.

Half of what is pending cannot run: a quarter asks for workers that are not there, each for another, or for one of
ten sets of labels that none has. A quarter is held by concurrency limits.
It lies among the rest, and has the higher priority.
"""

import sys
from contextlib import ExitStack
from functools import partial

from figures import by_turns
from served import ADD, WORKER, additions, on_each_database, seconds_of_running, serving, submit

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


def cost_of_a_turn(api, runnable, count=500):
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


def compare(figures, new_database):
    with ExitStack() as stack:
        apis = {depth: stack.enter_context(serving({"bench": PACK}, new_database())) for depth in DEPTHS}
        turns = {f"{depth:,} pending": partial(cost_of_a_turn, api, fill(api, depth)) for depth, api in apis.items()}
        # In the round that is left out, the scheduler sets aside what the limits hold.
        costs = by_turns(15, turns)
        for api in apis.values():
            for record in api.get("/executions", params={"status": "running"}).json()["items"]:
                api.post(f"/executions/{record['id']}/cancel")
    figures.show_each(costs, "{:.2f} ms")
    figures.ratio(costs, *reversed(costs), at_least=0.8, at_most=1.2)


if __name__ == "__main__":
    sys.exit(on_each_database(compare))
