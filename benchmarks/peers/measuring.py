"""What the peers' programs share: each starts its workers, and then takes the measures that stdin asks for."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

# As many as the bare rates use.
PROCESSES = 4


def serve(worker_commands, **measures):
    with ExitStack() as stack:
        for command in worker_commands:
            worker = subprocess.Popen(
                [sys.executable, "-m", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(stack.enter_context(worker).terminate)
        for name, count in map(str.split, sys.stdin):
            print(json.dumps(measures[name](int(count))), flush=True)


def poll(is_done, pause=0.02):
    while not is_done():
        time.sleep(pause)
