"""A Python action that adds two numbers, against the bare fork rate, turn by turn in one run.

It goes through `attune serve` with default settings. The clock runs from the first submission to the last
finished record, and every result is checked.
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
HERE = Path(__file__).parent
ATTUNE = [sys.executable, "-m", "attune"]


def bare_rate(count):
    return float(subprocess.check_output([sys.executable, HERE / "bare_fork.py", str(count)]))


def our_rate(api, count):
    requests = [{"action": "bench.add", "parameters": {"x": number, "y": 1}} for number in range(count)]
    began = time.time()
    ids = []
    for start in range(0, count, 1000):
        reply = api.post("/executions/batch", json={"items": requests[start : start + 1000]}).raise_for_status()
        ids += [record["id"] for record in reply.json()["items"]]
    api.get(f"/executions/{ids[-1]}", params={"wait": 600}).raise_for_status()
    for record in api.get("/executions", params={"finished": False}).json()["items"]:
        api.get(f"/executions/{record['id']}", params={"wait": 600})

    records, cursor = [], ids[-1] + 1
    while len(records) < count:
        page = api.get("/executions", params={"limit": min(1000, count - len(records)), "cursor": cursor}).json()
        records, cursor = records + page["items"], page["next"]
    assert [(each["status"], each["result"]) for each in reversed(records)] == [
        ("succeeded", number + 1) for number in range(count)
    ]
    return count / (datetime.fromisoformat(max(each["finished"] for each in records)).timestamp() - began)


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
                our_rate(api, 200)
                return [(bare_rate(count), our_rate(api, count)) for _ in range(rounds)]
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    # Not /tmp, which may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        rates = measure(Path(folder), options.count, options.rounds)
    ratios = [ours / bare for bare, ours in rates]
    for (bare, ours), ratio in zip(rates, ratios, strict=True):
        print(f"bare fork {bare:5.0f}/s   attune {ours:4.0f}/s   {ratio:.1%}")
    bare, ours = (statistics.median(column) for column in zip(*rates, strict=True))
    median = statistics.median(ratios)
    print(f"medians:  {bare:5.0f}/s          {ours:4.0f}/s   {median:.1%} (target: {TARGET:.0%} or more)")
    return 0 if median >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
