"""`attune run` from exec to exit, with no server and with one, against importing the libraries that each needs."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from figures import Figures, by_turns, seconds_of
from served import ADD, serving

ROUNDS = 21
SCRIPT = Path(__file__).parent.parent / "examples/add.py"
CLIENT, EVERYTHING = "import typer, httpx2", "import typer, httpx2, sqlalchemy, fastapi, uvicorn"


def milliseconds_of(command, home="", result=None):
    # Both sides get compiled modules, as an installed program has.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ATTUNE", "PYTHONDONTWRITE"))}

    def run():
        output = subprocess.check_output(command, env=env | {"ATTUNE_HOME": home}, stderr=subprocess.DEVNULL)
        assert result is None or json.loads(output)["result"] == result

    return 1000 * seconds_of(run)


def adding(target, home):
    return milliseconds_of([Path(sys.executable).with_name("attune"), "run", target, "x=1", "y=2", "--json"], home, 3)


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, serving({"bench": {"add.py": ADD}}) as api:
        numbers = itertools.count()
        turns = {
            "the client's imports": partial(milliseconds_of, [sys.executable, "-c", CLIENT]),
            "with a server": partial(adding, "bench.add", api.env["ATTUNE_HOME"]),
            "with a server, a script": partial(adding, SCRIPT, api.env["ATTUNE_HOME"]),
            "all imports": partial(milliseconds_of, [sys.executable, "-c", EVERYTHING]),
            "with no server": partial(adding, SCRIPT, f"{folder}/warm"),
            "the first, on a new home": lambda: adding(SCRIPT, f"{folder}/{next(numbers)}"),
        }
        times = by_turns(ROUNDS, turns)
    (figures := Figures()).show_each(times, "{:.0f} ms")
    figures.ratio(times, "with a server", "the client's imports", at_most=1.5)
    figures.ratio(times, "with a server, a script", "the client's imports")
    figures.ratio(times, "with no server", "all imports", at_most=1.6)
    figures.ratio(times, "the first, on a new home", "all imports")
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
