"""A Python action that adds two numbers, against the bare fork rate, turn by turn in one run.

It goes through `attune serve` with default settings. The queue is filled first; the worker's clock runs from
the first start to the last finished record. Every result is checked.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import httpx2

TARGET = 0.25
SLOTS = 10
HERE = Path(__file__).parent
ATTUNE = [sys.executable, "-m", "attune"]


def bare_rate(count):
    return float(subprocess.check_output([sys.executable, HERE / "bare_fork.py", str(count)]))


def submit(api, requests):
    ids = []
    for start in range(0, len(requests), 1000):
        reply = api.post("/executions/batch", json={"items": requests[start : start + 1000]}).raise_for_status()
        ids += [record["id"] for record in reply.json()["items"]]
    return ids


def our_rates(api, count):
    """The worker's rate, and the rate with the time that submitting took counted in."""
    # These hold every slot until the queue is full.
    gate = submit(api, [{"action": "core.sleep", "parameters": {"seconds": 200}}] * SLOTS)
    requests = [{"action": "bench.add", "parameters": {"x": number, "y": 1}} for number in range(count)]
    began = time.perf_counter()
    ids = submit(api, requests)
    submitting = time.perf_counter() - began
    for number in gate:
        api.post(f"/executions/{number}/cancel").raise_for_status()
    api.get(f"/executions/{ids[-1]}", params={"wait": 600}).raise_for_status()
    for record in api.get("/executions", params={"finished": False}).json()["items"]:
        api.get(f"/executions/{record['id']}", params={"wait": 600})

    records, cursor = [], ids[-1] + 1
    while len(records) < count:
        page = api.get("/executions", params={"limit": min(1000, count - len(records)), "cursor": cursor}).json()
        records, cursor = records + page["items"], page["next"]
    outcomes = [(each["status"], each["result"]) for each in reversed(records)]
    assert outcomes == [("succeeded", number + 1) for number in range(count)]
    first, last = min(each["started"] for each in records), max(each["finished"] for each in records)
    running = (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds()
    return count / running, count / (running + submitting)


def measure(folder, count, rounds):
    env = {name: value for name, value in os.environ.items() if not name.startswith("ATTUNE")}
    env["ATTUNE_HOME"] = str(folder / "home")
    (folder / "pack/actions").mkdir(parents=True)
    (folder / "pack/pack.yaml").write_text("ref: bench\n")
    (folder / "pack/actions/add.py").write_text("def run(x, y):\n    return x + y\n")
    subprocess.run([*ATTUNE, "pack", "install", folder / "pack"], env=env, check=True, capture_output=True)
    command = [*ATTUNE, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            ready = json.loads(server.stdout.readline())
            headers = {"Authorization": f"Bearer {Path(ready['token_file']).read_text().strip()}"}
            with httpx2.Client(base_url=f"{ready['url']}/api/v1", headers=headers, timeout=660, trust_env=False) as api:
                our_rates(api, 200)
                return [(bare_rate(2 * count), *our_rates(api, count)) for _ in range(rounds)]
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    # Not /tmp, which may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        rates = measure(Path(folder), options.count, options.rounds)
    rows = [(bare, worker, worker / bare, whole, whole / bare) for bare, worker, whole in rates]
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    line = "{:7} bare fork {:5.0f}/s   worker {:4.0f}/s {:6.1%}   with submission {:4.0f}/s {:6.1%}"
    for row in rows:
        print(line.format("", *row))
    print(line.format("medians", *medians))
    print(f"target: the worker at {TARGET:.0%} or more")
    return 0 if medians[2] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
