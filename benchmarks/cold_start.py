"""`attune run add.py` with no server, against importing the libraries that it cannot do without, turn by turn."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 1.6
IMPORTS = [sys.executable, "-c", "import typer, httpx2, sqlalchemy, fastapi, uvicorn"]
ADD = Path(__file__).parent.parent / "examples/add.py"
RUN = [Path(sys.executable).with_name("attune"), "run", ADD, "x=1", "y=2", "--json"]


def timed(command, env):
    began = time.perf_counter()
    output = subprocess.run(command, env=env, check=True, capture_output=True).stdout
    seconds = time.perf_counter() - began
    assert command is IMPORTS or json.loads(output)["result"] == 3
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    # Both sides get compiled modules, as an installed program has.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ATTUNE", "PYTHONDONTWRITE"))}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        timed(IMPORTS, env)
        timed(RUN, env | {"ATTUNE_HOME": f"{folder}/warm"})
        times = [
            (
                timed(IMPORTS, env),
                timed(RUN, env | {"ATTUNE_HOME": f"{folder}/warm"}),
                timed(RUN, env | {"ATTUNE_HOME": f"{folder}/{number}"}),
            )
            for number in range(rounds)
        ]
    print(f"imports alone             {statistics.median(row[0] for row in times) * 1000:4.0f} ms")
    medians = []
    for column, title in (1, "attune run"), (2, "the first, on a new home"):
        ratios = [row[column] / row[0] for row in times]
        medians.append(statistics.median(ratios))
        took = statistics.median(row[column] for row in times) * 1000
        print(f"{title:25} {took:4.0f} ms   {medians[-1]:.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"target: {TARGET} times or less")
    return 0 if medians[0] <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
