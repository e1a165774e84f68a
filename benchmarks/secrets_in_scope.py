"""What 100 secrets in scope cost a Python action that adds two numbers.

One server runs the same action from two packs, of which one has the secrets. They take turns, and swap who goes first.
"""

import base64
import random
import sys
from functools import partial

from figures import Figures, by_turns
from served import ADD, rate_of_adding, serving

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


def main():
    with serving({ref: {"add.py": ADD, "count.py": COUNT_SECRETS} for ref in ("without", "with")}) as api:
        store_secrets(api, "with")
        for ref, expected in ("without", 0), ("with", 100):
            assert api.post("/executions?wait=60", json={"action": f"{ref}.count"}).json()["result"] == expected
        turns = {f"{ref} secrets": partial(rate_of_adding, api, f"{ref}.add", 600) for ref in ("without", "with")}
        first, swapped = by_turns(10, turns), by_turns(10, dict(reversed(turns.items())))
    rates = {name: first[name] + swapped[name] for name in turns}
    (figures := Figures()).show_each(rates, "{:.0f}/s")
    costs = [1 - with_them / without for without, with_them in zip(*rates.values(), strict=True)]
    figures.show("  their cost", costs, "{:.1%}", under=0.15)
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
