"""Dramatiq on RabbitMQ, with confirmed publishing. It keeps no record, so each task appends its sum to a file."""

import os
import tempfile
import time
from array import array
from functools import cache, partial

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from measuring import PROCESSES, poll, serve

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER"], confirm_delivery=True))


@cache
def sums_file():
    return os.open(os.environ["SUMS"], os.O_WRONLY | os.O_APPEND)


@dramatiq.actor
def add(x, y):
    os.write(sums_file(), array("q", [x + y]))


def rate(sums, count):
    sums.truncate(sums.seek(0))
    began = time.perf_counter()
    dramatiq.group(add.message(number, 1) for number in range(count)).run()
    poll(lambda: os.path.getsize(sums.name) == count * array("q").itemsize)
    seconds = time.perf_counter() - began
    assert sorted(array("q", sums.read())) == list(range(1, count + 1))
    return count / seconds


def main():
    with tempfile.NamedTemporaryFile() as sums:
        os.environ["SUMS"] = sums.name
        serve([["dramatiq", "dramatiq_adding", "--processes", str(PROCESSES)]], rate=partial(rate, sums))


if __name__ == "__main__":
    main()
