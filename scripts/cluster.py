"""A database, a broker, a server and two workers on this machine, until Ctrl+C. Nothing of it is kept."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support.servers import INSTALL_LINE, Postgres, RabbitMq

ATTUNE = Path(sys.executable).with_name("attune")


def start(stack, home, settings, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("ATTUNE")}
    command = [ATTUNE, *arguments, "--config", settings, "--json"]
    # In a session of its own, so that Ctrl+C reaches only this script, which stops them in order.
    options = {"env": env | {"ATTUNE_HOME": str(home)}, "stdout": subprocess.PIPE, "start_new_session": True}
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.terminate)
    return json.loads(process.stdout.readline()) | {"pid": process.pid}


def main(stack):
    print("Starting PostgreSQL and RabbitMQ", flush=True)
    postgres, rabbitmq = stack.enter_context(Postgres()), stack.enter_context(RabbitMq())
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="attune-cluster-")))
    (settings := folder / "config.yaml").write_text(
        f"database:\n  url: {postgres.new_database()}\nmessage_queue:\n  url: {rabbitmq.url}\n"
        f"security:\n  encryption_key: {secrets.token_hex(32)}\nworker:\n  heartbeat_interval: 2\n  shutdown_grace: 2\n"
    )
    start(stack, folder / "server", settings, "serve", "--no-worker", "--port", "0")
    east, _ = (
        start(stack, folder / name, settings, "worker", "--name", name, "--label", f"zone={name}")
        for name in ("east", "west")
    )
    print(f"""
The cluster is up. In another terminal:

  export PATH={ATTUNE.parent}:$PATH ATTUNE_HOME={folder}/server
  attune workers list
  attune run core.echo message=hello --label zone=west
  attune run core.sleep seconds=600 --on east --background
  kill -9 {east["pid"]}; attune list

To bring that worker back:

  ATTUNE_HOME={folder}/east attune worker --name east --label zone=east --config {settings}

Ctrl+C here stops it all, and deletes its data.""", flush=True)  # fmt: skip
    signal.pause()


if not (Postgres.programs() and RabbitMq.program()):
    sys.exit(f"This needs PostgreSQL and RabbitMQ: {INSTALL_LINE}")
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, lambda *_: sys.exit(0))
with ExitStack() as everything:
    main(everything)
