"""Actions a second on one machine, against starting their processes and nothing else, and against Procrastinate."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from figures import Figures, by_turns
from rivals import peer
from served import ADD, rate_of_adding, serving

from support.servers import Postgres

ROUNDS = 9
SHELL = "echo $((PARAM_X + PARAM_Y))\n"
NODE = "exports.run = ({x, y}) => x + y;\n"
BARE_NODE = "console.log(Number(process.env.PARAM_X) + Number(process.env.PARAM_Y));\n"
PACK = {
    "python.py": ADD,
    # As many do. That makes a fork of a larger launcher.
    "importing.py": f"import json\n{ADD}",
    "shell.sh": SHELL,
    "node.js": NODE,
}


def bare_rate(count, program=None, code=""):
    with tempfile.NamedTemporaryFile("w", dir="/var/tmp") as script:
        print(code, file=script, flush=True)
        command = [shutil.which(program), script.name] if program else []
        return float(
            subprocess.check_output([sys.executable, Path(__file__).with_name("bare.py"), str(count), *command])
        )


def main():
    with (
        Postgres() as postgres,
        peer("procrastinate", database=postgres.new_database()) as procrastinate,
        serving({"bench": PACK}) as api,
    ):
        turns = {
            "bare fork": partial(bare_rate, 3000),
            "Python action": partial(rate_of_adding, api, "bench.python", 2000),
            "Procrastinate": partial(procrastinate, "rate", 2000),
            "Python action that imports json": partial(rate_of_adding, api, "bench.importing", 1000),
            "bare bash": partial(bare_rate, 2000, "bash", SHELL),
            "shell action": partial(rate_of_adding, api, "bench.shell", 1000),
            "bare node": partial(bare_rate, 60, "node", BARE_NODE),
            "Node action": partial(rate_of_adding, api, "bench.node", 60),
        }
        rates = by_turns(ROUNDS, turns)
    (figures := Figures()).show_each(rates, "{:.0f}/s")
    figures.ratio(rates, "Python action", "bare fork", "{:.1%}", at_least=0.35)
    figures.ratio(rates, "Python action", "Procrastinate", at_least=2.5)
    figures.ratio(rates, "Python action that imports json", "bare fork", "{:.1%}")
    figures.ratio(rates, "shell action", "bare bash", "{:.1%}", at_least=0.35)
    figures.ratio(rates, "Node action", "bare node", "{:.1%}")
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
