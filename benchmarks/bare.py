"""The floors: `bare.py COUNT [COMMAND...]` prints how many sums a second four processes get, each from a child.

The child is a fork, or else the command, which finds its numbers in PARAM_X and PARAM_Y. It writes the sum to a pipe.
"""

import json
import os
import sys
import time

PROCESSES = 4


def add(x, y):
    return x + y


def fork(number, writer):
    if (pid := os.fork()) == 0:
        os.write(writer, json.dumps(add(number, 1)).encode())
        os._exit(0)
    return pid


def spawn(number, writer):
    env = {"PARAM_X": str(number), "PARAM_Y": "1"}
    return os.posix_spawn(sys.argv[2], sys.argv[2:], env, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])


def repeat(start, count):
    for number in range(count):
        reader, writer = os.pipe()
        pid = start(number, writer)
        os.close(writer)
        assert json.loads(os.read(reader, 100)) == number + 1
        os.waitpid(pid, 0)
        os.close(reader)


if __name__ == "__main__":
    each = int(sys.argv[1]) // PROCESSES
    began = time.perf_counter()
    for _ in range(PROCESSES):
        if os.fork() == 0:
            repeat(spawn if sys.argv[2:] else fork, each)
            os._exit(0)
    assert not any(os.wait()[1] for _ in range(PROCESSES))
    print(each * PROCESSES / (time.perf_counter() - began))
