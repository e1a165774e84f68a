"""What 100 secrets in scope cost a Python action that adds two numbers.

One server runs the same action from two packs, of which one has the secrets. They take turns, and swap who goes first.
"""

import argparse
import base64
import random
import statistics
import sys

from served import ADD, rate_of_adding, serving

TARGET = 0.15
COUNT_SECRETS = "import os\ndef run():\n    return sum(name.startswith('SECRET_') for name in os.environ)\n"


def store_secrets(api, pack):
    """100 of 24 to 64 characters, in the alphabets that tokens come in. Returns their values."""
    chance = random.Random(1)
    values = []
    for number in range(100):
        data = chance.randbytes(64)
        text = [data.hex(), base64.b64encode(data).decode(), base64.b85encode(data).decode()][number % 3]
        values.append(text[: chance.randint(24, 64)])
        api.put(f"/secrets/token-{number}", params={"pack": pack}, json={"value": values[-1]}).raise_for_status()
    return values


def measure(count, rounds):
    with serving({ref: {"add.py": ADD, "count.py": COUNT_SECRETS} for ref in ("without", "with")}) as api:
        store_secrets(api, "with")
        for ref, expected in ("without", 0), ("with", 100):
            assert api.post("/executions?wait=60", json={"action": f"{ref}.count"}).json()["result"] == expected
            rate_of_adding(api, f"{ref}.add", 200)
        for number in range(rounds):
            order = ["without", "with"][:: 1 if number % 2 else -1]
            rates = {ref: rate_of_adding(api, f"{ref}.add", count) for ref in order}
            yield rates["without"], rates["with"], 1 - rates["with"] / rates["without"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    rows = list(measure(options.count, options.rounds))
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    line = "{:7} no secrets {:4.0f}/s   100 secrets {:4.0f}/s   cost {:6.1%}"
    for row in rows:
        print(line.format("", *row))
    print(line.format("medians", *medians))
    print(f"target: a cost under {TARGET:.0%}")
    return 0 if medians[2] < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
