"""The real command and the real server, on a home of their own."""

import copy
import json
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx2
import psycopg
import pytest

from attune.packs import archive
from support import forking
from support.packs import as_files

ROOT = Path(__file__).parent.parent.parent
ATTUNE = str(Path(sys.executable).with_name("attune"))
_STREAMS = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
    return path


def until(condition):
    """For what sends no event, such as another process's death. The test's own timeout bounds it."""
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        # A costly condition, such as a query, is asked less often. It would otherwise keep a processor busy.
        time.sleep(min(max(4 * (time.monotonic() - asked_at), 0.01), 0.1))


def need(program):
    if not shutil.which(program):
        lack(f"{program} is not installed")


def lack(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def variables(**settings):
    """A setting is named as in `worker__kill_grace=1`."""
    return {f"ATTUNE__{name.upper()}": str(value) for name, value in settings.items() if value is not None}


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("ATTUNE", "COLUMNS"))}
        self.env["ATTUNE_HOME"] = str(self.home)
        self.prefix = []
        self._children = []

    def write(self, name, content):
        return write(self.folder / name, content)

    def alter(self, source):
        """Has each later command run some Python first, which may change Attune's modules."""
        run_command = 'import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name="__main__")'
        self.prefix = [sys.executable, "-c", f"{source}\n{run_command}"]

    def start(self, *arguments, env=None, **options):
        """Starts a command as a new program, with the options of Popen."""
        command = [*self.prefix, ATTUNE, *map(str, arguments)]
        child = subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **_STREAMS | options)
        self._children.append(child)
        return child

    def start_quickly(self, *arguments, env=None, **options):
        """Starts a command as `start` does, but as a fork if it can, which takes a fifth of the processor time."""
        if self.prefix or not forking.can_start(whole := self.env | (env or {})):
            assert "prelude" not in options, "Only a fork can run a prelude."
            return self.start(*arguments, env=env, **options)
        self._children.append(forking.Forked([ATTUNE, *map(str, arguments)], self.folder, whole, **_STREAMS | options))
        return self._children[-1]

    def cli(self, *arguments, status=0, env=None, stdin=None):
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
            given.write(stdin or b"")
            given.seek(0)
            raw = (child := self.start_quickly(*arguments, env=env, stdin=given, stderr=said)).stdout.read()
            child.wait()
            said.seek(0)
            errors = said.read()
        done = subprocess.CompletedProcess(arguments, child.returncode, raw.decode(errors="replace"), errors.decode())
        done.raw = raw
        assert done.returncode == status, done
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, **options):
        """The one message of a command that is refused."""
        done = self.cli(*arguments, status=2, **options)
        lines = [line for line in done.stderr.splitlines() if "Created a new" not in line]
        assert done.stdout == "" and len(lines) == 1 and lines[0].startswith("Error: "), done
        return lines[0]

    def sql(self, statement):
        url = self.env.get("ATTUNE__DATABASE__URL", f"sqlite:///{self.home}/attune.db")
        if url.startswith("postgres"):
            with psycopg.connect(url, options="-c search_path=attune") as database:
                return cursor.fetchall() if (cursor := database.execute(statement)).description else []
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as database, database:
            return database.execute(statement).fetchall()

    def secret(self, name, value, *scope, **options):
        return self.cli("secret", "set", name, *scope, stdin=value.encode(), **options)

    def places_holding(self, text):
        """The files below the home, the server's log, and a dump of the database."""
        with closing(sqlite3.connect(self.home / "attune.db")) as database:
            dump = "\n".join(database.iterdump())
        paths = [path for path in (*self.home.rglob("*"), self.folder / "server.log") if path.is_file()]
        in_dump = text in dump or text.encode().hex().upper() in dump
        return [path.name for path in paths if text.encode() in path.read_bytes()] + ["dump"] * in_dump

    def at_a_terminal(self, *arguments, answers, status=0, env=None):
        """Types each answer once its prompt has appeared, and returns all that the terminal showed.

        An answer is a secret, or a pair of a prompt and what follows it: a text, or a function that gets the process.
        """
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        child = self.start_quickly(*arguments, env=env, start_new_session=True, **streams)
        os.close(theirs)
        shown = b""
        with open(ours, "r+b", buffering=0) as screen, suppress(OSError):
            searched = 0
            for step in answers:
                prompt, answer = ("(not shown): ", step) if isinstance(step, str) else step
                while prompt.encode() not in shown[searched:]:
                    shown += screen.read(4096)
                searched = shown.index(prompt.encode(), searched) + 1
                if callable(answer):
                    answer(child)
                else:
                    screen.write(answer.encode())
            while True:
                shown += screen.read(4096)
        assert child.wait() == status, shown
        return shown.decode()

    def pack(self, actions, ref="demo", manifest=""):
        self.write(f"{ref}/pack.yaml", f"ref: {ref}\n{textwrap.dedent(manifest)}")
        for name, content in actions.items():
            self.write(f"{ref}/actions/{name}", content)
        return ref

    def service(self, *arguments, **settings):
        """Starts `serve` or `worker`, and does not wait for it."""
        with (self.folder / "server.log").open("ab") as log:
            return self.start_quickly(*arguments, "--json", env=variables(**settings), stderr=log)

    def ready(self, process):
        line = process.stdout.readline()
        assert line, self.log
        return json.loads(line)

    def serve(self, *arguments, **settings):
        process = self.service("serve", *(arguments or ("--port", 0)), **settings)
        return Server(self, process, self.ready(process)["url"])

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def close(self):
        for child in self._children:
            child.kill()
            with child:
                pass


class Server:
    def __init__(self, machine, process, url):
        self.machine, self.process, self.url = machine, process, url
        self._connect((machine.home / "admin.token").read_text().strip())

    def _connect(self, token, environment=None):
        headers = {"Authorization": f"Bearer {token}"} | ({"Attune-Environment": environment} if environment else {})
        options = {"timeout": 200, "trust_env": False, "verify": False}
        self.token, self.http = token, httpx2.Client(base_url=f"{self.url}/api/v1", headers=headers, **options)

    def token_for(self, role, user=None, **terms):
        return self.call("POST", "/tokens", {"user": user or role, "role": role, **terms})["token"]

    def using(self, token=None, environment=None):
        """The same server, for another caller."""
        (other := copy.copy(self))._connect(token or self.token, environment)
        return other

    def as_a(self, role, user=None, **terms):
        return self.using(self.token_for(role, user, **terms))

    def refused(self, status, method, path, body=None):
        return self.call(method, path, body, status)["detail"]

    def call(self, method, path, body=None, status=None, **params):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        reply = self.http.request(method, path, content=content, params=params or None)
        assert reply.status_code == status if status else reply.is_success, reply.text
        return reply.json()

    def request_for(self, files, parameters=None, **fields):
        """`files` is one script, by name, or the files of a pack's actions/ that make one action."""
        if len(files) > 1 or next(iter(files)).endswith(".yaml"):
            files = {"pack.yaml": "ref: demo"} | {f"actions/{name}": text for name, text in files.items()}
        snapshot = self.call("POST", "/packs/snapshots", archive.build(as_files(files)))
        (action,) = snapshot["actions"]
        return {"action": action["ref"], "pack_digest": snapshot["digest"], "parameters": parameters, **fields}

    def submit(self, files, parameters=None, **fields):
        return self.call("POST", "/executions", self.request_for(files, parameters, **fields))

    def run(self, files, parameters=None, **fields):
        return self.wait(self.submit(files, parameters, **fields))

    def shell(self, script, parameters=None, **fields):
        return self.run({"action.sh": script}, parameters, **fields)

    def python(self, source, parameters=None, **fields):
        return self.run({"action.py": source}, parameters, **fields)

    def get(self, record):
        return self.call("GET", f"/executions/{record['id']}")

    def wait(self, record):
        return self.call("GET", f"/executions/{record['id']}", wait=190)

    def cancel(self, record):
        return self.call("POST", f"/executions/{record['id']}/cancel", wait=190)

    def file(self, record, name="stdout.log"):
        return self.http.get(f"/executions/{record['id']}/files/{name}").raise_for_status().content

    def events(self, record, after=None):
        headers = {"Last-Event-ID": after} if after else {}
        with self.http.sse(f"/executions/{record['id']}/logs", headers=headers, max_event_size=None) as events:
            yield from (event for event in events if event.data)

    def first_line(self, record):
        """Waits until the action has printed one."""
        text = ""
        for event in self.events(record):
            if event.event == "stdout" and "\n" in (text := text + event.json()["text"]):
                return text.partition("\n")[0]
        raise AssertionError(self.get(record))

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0
