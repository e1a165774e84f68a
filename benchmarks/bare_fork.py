"""The floor: four processes that each fork, add two numbers, write the sum to a pipe, and wait. Prints the rate."""

import json
import os
import sys
import time

PROCESSES = 4


def add(x, y):
    return x + y


def fork_repeatedly(count):
    for number in range(count):
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            os.write(writer, json.dumps(add(number, 1)).encode())
            os._exit(0)
        os.close(writer)
        assert json.loads(os.read(reader, 100)) == number + 1
        os.close(reader)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    each = int(sys.argv[1]) // PROCESSES
    began = time.perf_counter()
    for _ in range(PROCESSES):
        if os.fork() == 0:
            fork_repeatedly(each)
            os._exit(0)
    assert not any(os.wait()[1] for _ in range(PROCESSES))
    print(each * PROCESSES / (time.perf_counter() - began))
