"""Our side of `peers/`, whose programs run in an environment of their own."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

_PROGRAMS = Path(__file__).with_name("peers")
_PYTHON = _PROGRAMS.parent.parent / ".tools/peers/bin/python"


@contextmanager
def peer(name, **settings):
    """Gives a function that has it take one of its measures, so many times or with so many tasks."""
    env = os.environ | {name.upper(): value for name, value in settings.items()}
    options = {"cwd": _PROGRAMS, "env": env, "text": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([_PYTHON, f"{name}_adding.py"], **options) as client:

        def measure(what, count):
            print(what, count, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield measure
