"""Many clients that follow, wait, download or poll. They are bare sockets in one thread, so that they cost little."""

import random
import selectors
import socket
import time
from collections import Counter

from served import submit

from disturbances import case

SECONDS = 3
MIB = 1 << 20
TICKING = """import time
def run():
    while True:
        print(time.time(), "a line of a log, of about the usual length", flush=True)
        time.sleep(0.05)
"""
FLOOD = """import sys
def run(megabytes=30):
    for _ in range(megabytes):
        sys.stdout.write(("x" * 63 + "\\n") * 16384)
"""
LARGE = """import time
def run(size=15_000_000, seconds=0):
    time.sleep(seconds)
    return "x" * size
"""
WORKFLOW = """from attune import workflow
@workflow.durable
def run():
    for number in range(1000):
        workflow.memo(abs, number)
    workflow.sleep(600)
"""
SENSOR = {
    "noop.sh": "true",
    "../sensors/chatty.py": "import time\ndef run():\n    print(('x' * 63 + '\\n') * 14000, flush=True)\n"
    "    time.sleep(600)\n    yield {}\n",
    "../rules/listening.yaml": "{event: bench.chatty, action: bench.noop}",
}
ENCRYPTED = {"artifacts__encrypt": "true"}


class Crowd:
    """Connections that each send a GET, and count the bytes of their replies."""

    def __init__(self, api, paths, headers=None, prefix="/api/v1"):
        self.received = Counter()
        self._selector, self._buffer = selectors.DefaultSelector(), bytearray(MIB)
        self._address = api.base_url.host, api.base_url.port
        host = api.base_url.netloc.decode()
        for number, path in enumerate(paths):
            own = {"Host": host, "Authorization": api.headers["authorization"], "Connection": "close"}
            lines = [f"{name}: {value}\r\n" for name, value in (own | (headers[number] if headers else {})).items()]
            self._connect(number, f"GET {prefix}{path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())

    def _connect(self, number, request):
        connection = socket.create_connection(self._address)
        connection.sendall(request)
        self._selector.register(connection, selectors.EVENT_READ, [number, request, False])

    def read(self, seconds=600, asks_again=False):
        """Reads until the time is up or every reply has ended."""
        deadline = time.monotonic() + seconds
        while self._selector.get_map() and time.monotonic() < deadline:
            for key, _ in self._selector.select(0.1):
                number, request, has_status = key.data
                size = key.fileobj.recv_into(self._buffer)
                assert has_status or self._buffer.startswith(b"HTTP/1.1 200"), self._buffer[:size]
                key.data[2] = True
                self.received[number] += size
                if not size:
                    self._selector.unregister(key.fileobj).fileobj.close()
                    if asks_again:
                        self._connect(number, request)
            # A reader that woke for every write would take a processor from the server.
            time.sleep(0.002)
        return self

    def report(self):
        sizes = self.received.values()
        print(f"  ({len(sizes)} clients have read {sum(sizes) / MIB:.1f} MB, and each at least {min(sizes):,} bytes)")


def start(api, action, wait=0, **parameters):
    reply = api.post("/executions", params={"wait": wait}, json={"action": action, "parameters": parameters})
    record = reply.raise_for_status().json()
    assert not wait or record["status"] == "succeeded", record["error"]
    return record["id"]


def read_for_a_while(timed, *arguments, asks_again=False, **options):
    with timed():
        crowd = Crowd(*arguments, **options).read(SECONDS, asks_again)
    crowd.report()


@case("200 follow a log of 20 lines a second", {"ticking.py": TICKING})
def followers(api, timed):
    read_for_a_while(timed, api, [f"/executions/{start(api, 'bench.ticking')}/logs"] * 200)


@case("200 followers of a flood of 30 MB read nothing", {"flood.py": FLOOD})
def stalled_followers(api, timed):
    path = f"/executions/{start(api, 'bench.flood')}/logs"
    with timed():
        crowd = Crowd(api, [path] * 200)
        time.sleep(SECONDS)
    crowd.read(1).report()


@case("200 follow an encrypted log of 30 MB, each from another offset", {"flood.py": FLOOD}, **ENCRYPTED)
def scattered_followers(api, timed):
    path, chance = f"/executions/{start(api, 'bench.flood', wait=60)}/logs", random.Random(1)
    offsets = [{"Last-Event-ID": f"{chance.randrange(30 * MIB)}:0:0"} for _ in range(200)]
    read_for_a_while(timed, api, [path] * 200, offsets)


@case("200 follow an execution that has 1,000 messages", {"noting.sh": "for n in $(seq 1000); do action-log $n; done"})
def messages(api, timed):
    read_for_a_while(timed, api, [f"/executions/{start(api, 'bench.noting', wait=60)}/logs"] * 200)


@case("200 different logs of 1 MB are followed and downloaded, again and again", {"flood.py": FLOOD})
def different_logs(api, timed):
    ids = [start(api, "bench.flood", wait=60, megabytes=1) for _ in range(200)]
    paths = [f"/executions/{each}/{'logs' if each % 2 else 'files/stdout.log'}" for each in ids]
    read_for_a_while(timed, api, paths, asks_again=True)


@case("200 poll a small record without a pause, half of them with `wait`")
def pollers(api, timed):
    path = f"/executions/{start(api, 'core.noop', wait=60)}"
    read_for_a_while(timed, api, [path, f"{path}?wait=60"] * 100, asks_again=True)


@case("200 wait for one execution with a small record")
def small_waiters(api, timed):
    path = f"/executions/{start(api, 'core.sleep', seconds=SECONDS)}?wait=60"
    with timed():
        crowd = Crowd(api, [path] * 200).read()
    crowd.report()


@case("50 wait for one result of 15 MB", {"large.py": LARGE})
def waiters(api, timed):
    crowd = Crowd(api, [f"/executions/{start(api, 'bench.large', seconds=0.5)}?wait=60"] * 50)
    with timed():
        crowd.read()
    assert min(crowd.received.values()) > 15_000_000
    crowd.report()


@case("20 different results of 15 MB are asked for, and read only later", {"large.py": LARGE})
def different_results(api, timed):
    paths = [f"/executions/{start(api, 'bench.large', wait=60)}" for _ in range(20)]
    with timed():
        crowd = Crowd(api, paths)
        time.sleep(1)
        crowd.read()
    assert min(crowd.received.values()) > 15_000_000
    crowd.report()


@case("50 ask for a listing of 16 MB, and read it only later")
def listings(api, timed):
    for _ in range(10):
        submit(api, [{"action": "core.echo", "parameters": {"message": "x" * 16_000}, "on": "absent"}] * 100)
    with timed():
        crowd = Crowd(api, ["/executions?limit=1000"] * 50)
        time.sleep(1)
        crowd.read(SECONDS)
    crowd.report()


@case("200 follow /events")
def feed(api, timed):
    read_for_a_while(timed, api, ["/events"] * 200)


@case("200 wait for an operation")
def operation_waiters(api, timed):
    operation = api.post("/operations", json={"action": "core.sleep", "parameters": {"seconds": SECONDS}})
    with timed():
        crowd = Crowd(api, [f"/operations/{operation.raise_for_status().json()['uuid']}?wait=60"] * 200).read()
    crowd.report()


@case("50 poll the history of a workflow of 1,000 entries, without a pause", {"long.py": WORKFLOW})
def histories(api, timed):
    path = f"/executions/{start(api, 'bench.long')}/history"
    while len(api.get(path).json()["items"]) < 1000:
        time.sleep(0.2)
    read_for_a_while(timed, api, [path] * 50, asks_again=True)


@case("50 poll the whole log of a sensor, without a pause", SENSOR)
def sensor_logs(api, timed):
    path = "/sensors/bench.chatty/logs"
    while len(api.get(path).json()["text"]) < 100_000:
        time.sleep(0.2)
    read_for_a_while(timed, api, [path] * 50, asks_again=True)


@case("50 load the console's list of executions, without a pause")
def console_pages(api, timed):
    link = api.post("/sign-in-links").raise_for_status().json()["path"]
    cookie = api.get(api.base_url.copy_with(path="/").join(link)).headers["set-cookie"].partition(";")[0]
    read_for_a_while(timed, api, ["/executions"] * 50, [{"Cookie": cookie}] * 50, prefix="", asks_again=True)
