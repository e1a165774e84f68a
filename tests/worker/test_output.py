"""Whatever an action prints or returns, its record is finished truthfully."""

import json

import pytest

from support import processes

MIB = 1 << 20


def streamed(events, kind="stdout"):
    return "".join(event.json()["text"] for event in events if event.event == kind).encode(errors="surrogateescape")


def test_bytes_that_are_not_text_come_back_the_same(server):
    record = server.shell(r"printf '\xff\xfe\x00'; printf '\xc3' >&2")
    assert record["status"] == "succeeded"
    assert server.file(record) == streamed(server.events(record)) == b"\xff\xfe\x00"
    assert server.file(record, "stderr.log") == streamed(server.events(record), "stderr") == b"\xc3"
    assert server.machine.cli("logs", record["id"]).raw == b"\xff\xfe\x00"
    assert server.machine.cli("logs", record["id"], "--follow", "--stderr").raw == b"\xc3"


def test_a_character_split_over_two_writes_is_followed_whole(server, tmp_path):
    record = server.submit(
        {"a.sh": rf"printf 'a\xe2\x82'; until [ -e {tmp_path}/go ]; do sleep 0.01; done; printf '\xac'"}
    )
    texts = []
    for event in server.events(record):
        if event.event == "stdout":
            texts.append(event.json()["text"])
            (tmp_path / "go").touch()
    assert texts == ["a", "€"]
    assert server.file(record) == "a€".encode()


def test_nul_and_lone_surrogates_are_kept_in_results_logs_and_errors(server):
    odd = "a\0b\ud800c"
    returned = server.python(f"def run():\n    print({odd!r})\n    return {{{odd!r}: {odd!r}}}")
    assert returned["result"] == {odd: odd}
    assert server.file(returned) == b"a\0b\\ud800c\n"
    raised = server.python(f"raise ValueError({odd!r})")
    assert (raised["status"], raised["error"]) == ("failed", "ValueError: a\0b\\ud800c")
    for record in returned, raised:
        assert server.machine.json("show", record["id"]) == record
        assert "\0" not in server.machine.cli("show", record["id"]).stdout
    assert "\0" not in server.machine.cli("list").stdout


def test_nul_in_a_parameter_reaches_python_and_is_refused_by_name_for_a_shell(server):
    values = {"text": "a\0b", "inner": {"k\0": 1}}
    assert server.python("def run(**given): return given", values)["result"] == values
    request = server.request_for({"a.sh": "true"}, values)
    assert "'text' holds a NUL" in server.call("POST", "/executions", request, status=422)["detail"]


@pytest.mark.parametrize(
    ("values", "named"), [({"x": ["\ud800"]}, "parameters.x[0]"), ({"k\udc80": 1}, "The name of parameters.k")]
)
def test_a_lone_surrogate_in_a_parameter_is_refused_by_name(server, values, named):
    request = server.request_for({"a.py": "def run(**given): pass"}, values)
    assert server.call("POST", "/executions", request, status=422)["detail"].startswith(named)


def test_a_large_result_is_kept_but_left_out_of_listings(server):
    record = server.python("def run(): return 'x' * 4_000_000")
    assert record["result"] == "x" * 4_000_000
    listed = server.http.get("/executions", params={"limit": 1, "cursor": record["id"] + 1})
    assert len(listed.content) < 2000 and listed.json()["items"][0]["omitted"] == ["result"]


def test_a_result_past_the_limit_fails_and_names_it(server):
    record = server.python("def run(): return 'x' * 50_000_000")
    assert (record["status"], record["result"]) == ("failed", None)
    assert "limits.result_size (16 MiB)" in record["error"]


def test_a_gigabyte_on_both_streams_keeps_both_ends_and_the_true_status(machine):
    server = machine.serve()
    script = "echo first; yes 0123456789 | head -c 1G; echo; echo last; yes | head -c 1G >&2; exit 7"
    record = server.submit({"flood.sh": script})
    seen, position = b"", None
    for event in server.events(record):
        seen, position = seen + streamed([event]), event.id
        if len(seen) > 10 * MIB:
            break
    seen += streamed(server.events(record, after=position))

    record = server.wait(record)
    assert (record["status"], record["return_code"]) == ("failed", 7)
    assert seen == server.file(record)
    assert seen.startswith(b"first\n0123") and seen.endswith(b"\nlast\n")
    left_out = 1024 * MIB + len("first\n\nlast\n") - 32 * MIB
    assert f"\n[attune: {left_out:,} bytes were left out".encode() in seen
    assert len(server.file(record, "stderr.log")) < 33 * MIB
    # Holding either stream would take more than this.
    assert processes.peak_memory(server.process.pid) < 512 * MIB


def test_python_values_become_json_as_documented(server):
    source = """
        import dataclasses, datetime, decimal, pathlib, uuid

        @dataclasses.dataclass
        class Point:
            x: int

        def run():
            return [
                float("nan"), float("-inf"), "nan", "NaN", datetime.datetime(2026, 1, 2, 3, 4), b"\\xff", {1}, (1, 2),
                uuid.UUID(int=0), pathlib.Path("/a"), decimal.Decimal("1.10"), Point(1), {1: 2}, 2**70,
            ]
    """
    assert server.python(source)["result"] == [
        *(None, None, "nan", "NaN", "2026-01-02T03:04:00", "/w==", [1], [1, 2]),
        *("00000000-0000-0000-0000-000000000000", "/a", "1.10", {"x": 1}, {"1": 2}, 2**70),
    ]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return {'a': [1, object()]}", "result.a[1] has the type object"),
        ("x = []; x.append(x); return x", "limits.depth"),
        ("return {1: 'a', '1': 'b'}", "two keys"),
        ("return 10 ** 5000", "4300"),
    ],
)
def test_what_json_cannot_hold_fails_with_the_reason(server, body, error):
    record = server.python(f"def run(): {body}")
    assert record["status"] == "failed" and error in record["error"]


@pytest.mark.parametrize(
    ("printed", "result"),
    [
        ('{\n "a": 1\n}\n', {"a": 1}),
        ("42\n", 42),
        ("working\n[1, 2]\n\n", [1, 2]),
        ("working\n42\n", None),
        ('{"a": 1}\ndone\n', None),
        ("NaN\n", None),
        ("[" * 100_000, None),
        ("noise\n" * 100_000 + json.dumps({"a": "x" * 300_000}), {"a": "x" * 300_000}),
        ("working\n \t[1]" + " \n" * 100_000, [1]),
        (" \n" * 40_000, None),
    ],
    ids=range(10),
)
def test_stdout_is_the_result_if_it_or_its_last_line_is_json(server, printed, result):
    record = server.python("def run(text): print(text, end='')", {"text": printed})
    assert (record["status"], record["result"]) == ("succeeded", result)


def test_a_failing_python_action_shows_its_own_traceback_alone(machine):
    machine.write("boom.py", "def inner():\n    return 1 / 0\n\nasync def run():\n    inner()\n")
    lines = machine.cli("run", "boom.py", status=1).stderr.splitlines()
    frames = [line.strip() for line in lines if line.startswith("  File")]
    assert [frame.rpartition("/")[2] for frame in frames] == ['boom.py", line 5, in run', 'boom.py", line 2, in inner']
    assert lines[-1].endswith(": ZeroDivisionError: division by zero")


def test_a_python_action_ends_as_python_would(server, tmp_path):
    source = """
        import atexit, threading
        def run(folder):
            global unclosed
            unclosed = open(f"{folder}/unclosed", "w")
            unclosed.write("flushed")
            atexit.register(print, "atexit")
            threading.Thread(target=lambda: threading.main_thread().join() or print("thread")).start()
    """
    record = server.python(source, {"folder": str(tmp_path)})
    assert server.file(record) == b"thread\natexit\n"
    assert (tmp_path / "unclosed").read_text() == "flushed"


@pytest.mark.parametrize(
    ("call", "code"), [("sys.exit(0)", 0), ("sys.exit(256)", 1), ("sys.exit('no')", 1), ("os._exit(3)", 3)]
)
def test_the_exit_status_of_python_is_true(server, call, code):
    record = server.python(f"import os, sys\ndef run(): {call}")
    assert (record["return_code"], record["status"]) == (code, "failed" if code else "succeeded")


def test_a_flood_of_messages_keeps_the_first_and_the_last(server):
    record = server.shell('for i in $(seq 100); do action-log "$i $(printf %04000d 0)"; done')
    texts = [message["text"] for message in record["messages"]]
    assert texts[0].startswith("1 ") and texts[-1].startswith("100 ")
    assert f"{101 - len(texts)} messages were left out here." in texts


@pytest.mark.parametrize("size", [17 * MIB, 40 * MIB])
def test_printed_json_past_the_limit_is_no_result_and_no_failure(server, size):
    record = server.python("def run(size): print('{\"a\": \"' + 'x' * size + '\"}')", {"size": size})
    assert (record["status"], record["result"]) == ("succeeded", None)
    assert "limits.result_size" in record["messages"][0]["text"]


def test_output_that_goes_through_a_file_gives_its_disk_space_back(server):
    script = "yes | head -c 100M; until [ $(stat -L -c %b /proc/$$/fd/1) -lt 20000 ]; do sleep 0.01; done; echo last"
    record = server.shell(script, keep_processes=True)
    assert record["status"] == "succeeded" and server.file(record).endswith(b"y\nlast\n")


def test_a_follower_is_told_of_stderr_that_came_after_it_began(machine):
    server = machine.serve()
    record = server.submit({"a.sh": f"echo first; until [ -e {machine.folder}/go ]; do sleep 0.02; done; echo x >&2"})
    follower = machine.start("logs", record["id"], "--follow")
    assert follower.stdout.readline() == b"first\n"
    machine.write("go", "")
    assert b"It also wrote to stderr" in follower.communicate()[1]
