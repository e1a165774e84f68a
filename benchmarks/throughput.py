"""A Python action that adds two numbers, against the bare fork rate, turn by turn in one run.

It goes through `attune serve` with default settings. The queue is filled first; the worker's clock runs from
the first start to the last finished record. Every result is checked.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from served import ADD, rates_of_adding, serving

TARGET = 0.25
HERE = Path(__file__).parent


def bare_rate(count):
    return float(subprocess.check_output([sys.executable, HERE / "bare_fork.py", str(count)]))


def measure(count, rounds):
    with serving({"bench": {"add.py": ADD}}) as api:
        rates_of_adding(api, "bench.add", 200)
        return [(bare_rate(2 * count), *rates_of_adding(api, "bench.add", count)) for _ in range(rounds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    rates = measure(options.count, options.rounds)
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
