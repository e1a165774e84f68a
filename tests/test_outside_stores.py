"""`artifacts.store`, as a folder and as a bucket of a real S3 server."""

import pytest

from support.product import lack, until
from support.servers import S3

LEAVING = 'echo printed; seq 500000 > "$ATTUNE_FILES_DIR/a b é"; : > $ATTUNE_FILES_DIR/empty; action-set a=1'
NUMBERS = "".join(f"{number}\n" for number in range(1, 500001)).encode()


@pytest.fixture
def s3(machine):
    if not S3.program():
        lack("rclone 1.65 or newer is not installed, to be the S3 server")
    with S3() as running:
        machine.env = {name: text for name, text in machine.env.items() if not name.startswith("AWS_")} | running.login
        yield running


@pytest.fixture(params=["file", "s3"])
def store(request, machine):
    """Its URL, and the folder in which its objects lie."""
    if request.param == "file":
        return f"file://{machine.folder}/out%20side", machine.folder / "out side"
    return (s3 := request.getfixturevalue("s3")).url, s3.root


def objects_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("encrypt", [False, True])
def test_logs_and_files_go_there_come_back_and_are_deleted(machine, store, encrypt):
    url, folder = store
    server = machine.serve(artifacts__store=url, artifacts__encrypt=encrypt, history__max_records=1)
    first, second = server.shell(LEAVING), server.shell(LEAVING)
    assert [server.file(first, name) for name in first["files"]] == [NUMBERS, b"", b"printed\n"]
    assert (
        server.http.get(f"/executions/{first['id']}/files/a b é", params={"offset": 2 << 20}).content
        == NUMBERS[2 << 20 :]
    )
    assert machine.sql("SELECT sum(length(data)) FROM segment") == [(0,)]
    assert any(b"printed" in path.read_bytes() for path in objects_in(folder)) != encrypt
    server.call("POST", "/prune")
    assert {path.relative_to(folder).parts[:2] for path in objects_in(folder)} == {("actions", second["uuid"])}
    server.call("DELETE", f"/executions/{second['id']}/files")
    assert objects_in(folder) == []


def test_what_is_missing_is_damage_and_what_was_in_the_database_stays_readable(machine):
    script, outside = (
        machine.write("a.sh", "echo printed"),
        {"ATTUNE__ARTIFACTS__STORE": f"file://{machine.folder}/out"},
    )
    machine.cli("run", script)
    machine.cli("run", script, env=outside)
    assert machine.cli("logs", 1, env=outside).stdout == "printed\n"
    assert "the settings here name none" in machine.cli("logs", 2, status=3).stderr
    objects_in(machine.folder / "out")[0].unlink()
    assert "stdout.log is damaged" in machine.cli("logs", 2, env=outside, status=3).stderr


def test_an_outage_of_the_bucket_is_outlasted_and_a_refusal_fails_the_execution(machine, s3):
    server = machine.serve(artifacts__store=s3.url)
    s3.kill()
    record = server.submit({"a.sh": "echo printed"})
    until(lambda: "artifacts.store" in machine.log)
    s3.start()
    assert server.wait(record)["status"] == "succeeded" and server.file(record) == b"printed\n"
    server.stop()
    wrong = {"ATTUNE__ARTIFACTS__STORE": s3.url, "AWS_SECRET_ACCESS_KEY": "wrong"}
    failed = machine.json("run", "core.echo", "message=hi", env=wrong, status=1)
    assert "could not be stored, and stay in" in failed["error"] and "s3://bucket/attune" in failed["error"]
