"""An action that imports boto3: with `preload`, against a fresh interpreter of the same environment, turn by turn.

Ours is timed from `started` to `finished` on its record, and the fresh interpreter from its exec to its exit. The time
from the HTTP request to the reply is given too.
"""

import statistics
import subprocess
import sys
import time

from served import seconds_of_running, serving

TARGET = 20
ROUNDS, IN_A_ROUND = 15, 10
ACTION = "import sys\nimport boto3\ndef run():\n    return [boto3.__version__, sys.executable]\n"


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def main():
    pack = {"use.py": ACTION, "../requirements.txt": "boto3", "../pack.yaml": "ref: aws\npreload: [boto3]"}
    with serving({"aws": pack}) as api:

        def preloaded():
            return api.post("/executions?wait=600", json={"action": "aws.use"}).json()

        def fresh():
            return subprocess.check_output([python, "-c", f"{ACTION}print(run()[0])"], text=True).strip()

        version, python = preloaded()["result"]
        rows = []
        for _ in range(ROUNDS):
            ours, theirs = ([timed(work) for _ in range(IN_A_ROUND)] for work in (preloaded, fresh))
            assert {record["result"][0] for record, _ in ours} == {printed for printed, _ in theirs} == {version}
            running = statistics.median(seconds_of_running([record]) for record, _ in ours)
            rows.append((running, *(statistics.median(seconds for _, seconds in each) for each in (ours, theirs))))
    print(f"boto3 {version} in a fresh interpreter: {statistics.median(row[2] for row in rows) * 1000:.0f} ms")
    ratios = [[row[2] / row[column] for row in rows] for column in (0, 1)]
    for column, name in enumerate(["preloaded", "preloaded, with the request"]):
        each, seconds = ratios[column], statistics.median(row[column] for row in rows)
        spread = f"{min(each):.1f} to {max(each):.1f}"
        print(f"{name:28} {seconds * 1000:4.1f} ms   {statistics.median(each):.1f} times as fast ({spread})")
    print(f"target: {TARGET} times or more, preloaded")
    return 0 if statistics.median(ratios[0]) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
