"""`attune db`, and who may set up or migrate a database."""

from attune import config
from attune.store import schema, tables
from attune.store.backend import backend_of


def test_several_first_starts_set_up_an_empty_database_once(either):
    commands = [either.machine(f"m{number}").start("run", "core.noop", "--background") for number in range(4)]
    assert sorted(each.communicate()[0] for each in commands) == [b"1\n", b"2\n", b"3\n", b"4\n"]
    assert either.sql("SELECT name FROM environment") == [("default",)]


def test_postgres_with_data_migrates_only_when_asked(cluster):
    machine = cluster.machine("server")
    backend = backend_of(config.load(None, machine.env))
    with backend.writing(connection := backend.connect()):
        schema.migrate(connection, "0001")
    backend.close(connection)
    before = machine.sql("SELECT * FROM environment")
    for command in ["list"], ["worker"], ["serve", "--port", 0]:
        assert "attune db upgrade" in machine.refusal(*command)
    assert [machine.json("db", "upgrade")["from"] for _ in range(2)] == ["0001", tables.REVISION]
    assert machine.json("list") == [] and machine.sql("SELECT * FROM environment") == before


def test_a_copy_to_postgres_is_whole_and_names_the_key(machine, postgres):
    script = """
        printf "\\0\\377$PARAM_WORD"
        head -c 3000000 /dev/urandom > "$ATTUNE_FILES_DIR/big"
        test "$SECRET_TOKEN" = "the\tsecret"
    """
    files = {"a.yaml": "parameters: {word: {secret: true}}", "a.sh": script}
    machine.cli("pack", "install", machine.pack(files, manifest="config: {password: {secret: true}}"))
    machine.cli("pack", "config", "demo", machine.write("config.yaml", "password: the-password"))
    machine.secret("token", "the\tsecret")
    for encrypt in "false", "true":
        machine.cli("run", "demo.a", "word=the-secret-word", env={"ATTUNE__ARTIFACTS__ENCRYPT": encrypt})
    machine.cli("run", "core.echo", "message=queued", "--background")
    machine.cli("run", "core.noop")
    machine.sql("DELETE FROM execution WHERE id = 4")

    def everything():
        listings = [
            machine.json(*each) for each in (["list"], ["pack", "list"], ["secret", "list"], ["pack", "config", "demo"])
        ]
        return listings, [machine.cli("files", number, name).raw for number in (1, 2) for name in ("big", "stdout.log")]

    before = everything()
    done = machine.cli("db", "copy", "--to", url := postgres.new_database())
    assert f"{machine.home}/encryption.key" in done.stderr and postgres.password not in done.stdout + done.stderr
    assert "is not empty" in machine.refusal("db", "copy", "--to", url)

    key = (machine.home / "encryption.key").read_text().strip()
    machine.env |= {"ATTUNE_HOME": str(machine.folder / "new"), "ATTUNE__DATABASE__URL": url}
    machine.env["ATTUNE__SECURITY__ENCRYPTION_KEY"] = key
    assert everything() == before
    machine.ready(machine.service("serve", "--port", 0))
    assert machine.json("wait", 3)["result"] == {"message": "queued"}
    assert machine.json("rerun", 2)["id"] == 5


def test_a_copy_is_refused_while_a_server_or_a_worker_runs(machine, postgres):
    server, url = machine.serve(), postgres.new_database()
    assert "Stop the server" in machine.refusal("db", "copy", "--to", url)
    server.stop()
    machine.ready(machine.service("worker", "--name", "w"))
    assert "The worker w is still running" in machine.refusal("db", "copy", "--to", url)
    assert "PostgreSQL" in machine.refusal("db", "copy", "--to", "sqlite:///other.db")
