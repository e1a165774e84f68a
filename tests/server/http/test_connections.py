"""Connections that are silent, slow or too many, on each port that a server or a worker has."""

import json
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import httpx2
import pytest

from support import web
from support.product import need

# The deadlines of `altered_server` are a few seconds long.
SERVER_ALTERATIONS = """
from attune.server.http.serving import connections
connections.FIRST_REQUEST_SECONDS, connections.IDLE_SECONDS = 2, 3
"""


def limit_descriptors(machine, most):
    machine.prefix = ["sh", "-c", f'ulimit -n {most} && exec "$@"', "sh"]


def connect(url, sending=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    connection.sendall(sending)
    return connection


@contextmanager
def many_connections(url, count, sending=b""):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield [stack.enter_context(connect(url, sending)) for _ in range(count)]


def read_until_closed(connection, dripping=b""):
    """With `dripping`, those bytes are sent five times a second meanwhile."""
    received, poller = b"", select.poll()
    poller.register(connection, select.POLLIN)
    with connection, suppress(ConnectionError):
        while True:
            if not poller.poll(200):
                connection.sendall(dripping)
            elif data := connection.recv(1 << 16):
                received += data
            else:
                break
    return received


def gated(machine):
    return {"gated.sh": f"echo waiting; until [ -e {machine.folder}/go ]; do sleep 0.05; done; echo ok"}


def test_a_thousand_silent_connections_fail_no_work_and_keep_no_user_out(machine):
    limit_descriptors(machine, 1024)
    server = machine.serve()
    record = server.submit(gated(machine))
    following = server.events(record)
    next(event for event in following if event.event == "stdout")
    request = server.request_for({"a.sh": "echo hello"})
    with many_connections(server.url, 1030):
        queued = server.call("POST", "/executions/batch", {"items": [request] * 40})["items"]
        assert [server.wait(each)["status"] for each in queued] == ["succeeded"] * 40
        assert server.using().call("GET", "/whoami")["role"] == "admin"
        machine.write("go", "")
        assert list(following)[-1].json() == {"status": "succeeded"}
    assert "Too many open files" not in machine.log and "Traceback" not in machine.log


@pytest.mark.parametrize(
    "sending",
    [
        b"GET /healthz HTTP/1.1\r\nHost: ",
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"POST /sign-in HTTP/1.1\r\nContent-Length: 100\r\n\r\ntoken=",
        b"POST /api/v1/executions HTTP/1.1\r\nAuthorization: Bearer wrong\r\nContent-Length: 100\r\n\r\n{",
    ],
    ids=["half of the headers", "kept alive", "half of a form", "a wrong token"],
)
def test_connections_that_stall_with_no_valid_token_make_room_for_a_user(machine, sending):
    limit_descriptors(machine, 256)
    server = machine.serve()
    with many_connections(server.url, 260, sending):
        assert server.shell("echo hello")["status"] == "succeeded"
    assert "Traceback" not in machine.log


def test_connections_that_never_start_their_tls_handshake_make_room_for_a_user(machine):
    need("openssl")
    _, (certificate, key) = web.private_authority(machine.folder)
    limit_descriptors(machine, 256)
    server = machine.serve(server__tls_cert=certificate, server__tls_key=key)
    assert b"HTTP" not in read_until_closed(connect(server.url, b"GET /healthz HTTP/1.1\r\n\r\n"))
    with many_connections(server.url, 260):
        assert server.shell("echo hello")["status"] == "succeeded"
    assert "Traceback" not in machine.log


def test_both_ports_of_a_worker_are_capped(machine):
    server = machine.serve("--port", 0, "--no-worker")
    limit_descriptors(machine, 512)
    health_url = machine.ready(machine.service("worker", worker__port=0))["url"]
    actions_url = server.file(server.shell("echo $ATTUNE_URL")).decode().strip()
    with many_connections(health_url, 300), many_connections(actions_url, 120):
        assert httpx2.get(f"{health_url}/readyz", trust_env=False, timeout=100).status_code == 200
        assert httpx2.get(f"{actions_url}/readyz", trust_env=False, timeout=100).status_code == 200
        request = server.request_for({"a.sh": "echo hello; echo again >&2; sleep 0.2"})
        queued = server.call("POST", "/executions/batch", {"items": [request] * 10})["items"]
        assert [server.wait(each)["status"] for each in queued] == ["succeeded"] * 10


def test_work_waits_when_a_worker_has_more_slots_than_descriptors(machine):
    limit_descriptors(machine, 256)
    server = machine.serve(worker__max_concurrent_tasks=40)
    request = server.request_for({"a.sh": "echo hello; echo again >&2; sleep 0.2"})
    queued = server.call("POST", "/executions/batch", {"items": [request] * 40})["items"]
    assert [server.wait(each)["status"] for each in queued] == ["succeeded"] * 40
    assert (
        "runs 7 action(s) at once, and not the 40" in machine.log and "LimitNOFILE in systemd) to 1024" in machine.log
    )


def test_followers_leave_some_connections_for_other_requests(machine):
    limit_descriptors(machine, 256)
    server = machine.serve()
    record = server.submit(gated(machine))
    follow = f"GET /api/v1/executions/{record['id']}/logs HTTP/1.1\r\nAuthorization: Bearer {server.token}\r\n\r\n"
    with many_connections(server.url, 80, follow.encode()) as followers:
        statuses = [each.recv(12, socket.MSG_WAITALL)[-3:] for each in followers]
        assert set(statuses) == {b"200", b"503"}
        assert server.using().cancel(record)["status"] == "cancelled"


def test_headers_without_end_are_refused(server):
    with connect(server.url, b"GET /healthz HTTP/1.1\r\nX-Long: ") as connection, pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"x" * 65536)


def test_silent_and_dripping_connections_are_closed(altered_server):
    upload = (
        f"POST /api/v1/executions HTTP/1.1\r\nAuthorization: Bearer {altered_server.token}\r\nContent-Length: 9\r\n\r\n"
    )
    starts_and_drips = [
        (b"", b""),
        (b"GET /healthz HTTP/1.1\r\nX-Slow: ", b"x"),
        (b"POST /sign-in HTTP/1.1\r\nContent-Length: 10000\r\n\r\n", b"x"),
        (upload.encode(), b""),
        (b"GET /healthz HTTP/1.1\r\n\r\nGET /healthz HTTP/1.1\r\nX-Slow: ", b"x"),
    ]
    with ThreadPoolExecutor(len(starts_and_drips)) as pool:
        replies = pool.map(
            lambda case: read_until_closed(connect(altered_server.url, case[0]), case[1]), starts_and_drips
        )
    assert [reply[:12] for reply in replies] == [b"", b"", b"", b"", b"HTTP/1.1 200"]


def test_a_stream_a_wait_a_slow_upload_and_a_slow_reader_outlast_the_deadlines(altered_server):
    record = altered_server.submit(gated(altered_server.machine))
    large = altered_server.python("def run():\n    return 'x' * 12_000_000")
    headers = f"HTTP/1.1\r\nAuthorization: Bearer {altered_server.token}\r\nConnection: close\r\n"
    follower, waiter, reader = (
        connect(altered_server.url, f"GET /api/v1/executions/{path} {headers}\r\n".encode())
        for path in (f"{record['id']}/logs", f"{record['id']}?wait=190", large["id"])
    )
    uploader = connect(
        altered_server.url, f"POST /api/v1/executions {headers}Transfer-Encoding: chunked\r\n\r\n".encode()
    )
    # Two idle connections reach their deadlines, one after the other, while the upload goes on.
    for _ in range(2):
        with connect(altered_server.url, b"GET /healthz HTTP/1.1\r\n\r\n") as idle:
            idle.settimeout(0.2)
            while not _is_closed(idle):
                uploader.sendall(b"1\r\n \r\n")
    body = json.dumps({"action": "core.noop"}).encode()
    uploader.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
    altered_server.machine.write("go", "")
    assert read_until_closed(uploader).startswith(b"HTTP/1.1 201")
    assert b"event: end" in read_until_closed(follower)
    assert b'"succeeded"' in read_until_closed(waiter)
    assert len(json.loads(read_until_closed(reader).partition(b"\r\n\r\n")[2])["result"]) == 12_000_000


def _is_closed(connection):
    try:
        return not connection.recv(1 << 16)
    except TimeoutError:
        return False
