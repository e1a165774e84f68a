"""An action that imports boto3: with `preload`, against a fresh interpreter of the same environment, turn by turn.

Ours is timed from the HTTP request to the finished record in its reply. The fresh interpreter keeps no record.
"""

import statistics
import subprocess
import sys
import time

from served import serving

TARGET = 20
ROUNDS, IN_A_ROUND = 15, 10
ACTION = "import sys\nimport boto3\ndef run():\n    return [boto3.__version__, sys.executable]\n"


def seconds(work):
    times = []
    for _ in range(IN_A_ROUND):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    pack = {"use.py": ACTION, "../requirements.txt": "boto3", "../pack.yaml": "ref: aws\npreload: [boto3]"}
    with serving({"aws": pack}) as api:

        def preloaded():
            record = api.post("/executions?wait=600", json={"action": "aws.use"}).json()
            assert record["status"] == "succeeded", record
            return record["result"]

        version, python = preloaded()

        def fresh():
            printed = subprocess.check_output([python, "-c", f"{ACTION}print(run()[0])"], text=True)
            assert printed.strip() == version

        rows = [(seconds(preloaded), seconds(fresh)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(column) * 1000 for column in zip(*rows, strict=True))
    ratios = [slow / fast for fast, slow in rows]
    ratio = statistics.median(ratios)
    print(f"boto3 {version}: preloaded {ours:.1f} ms   fresh {theirs:.0f} ms", end="   ")
    print(f"{ratio:.1f} times ({min(ratios):.1f} to {max(ratios):.1f})\ntarget: {TARGET} times or more")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
