"""The commands for running Attune itself."""

import logging
import sys
from typing import Annotated

import typer

from attune import home
from attune.cli import terminal
from attune.cli.session import Session, command, end_start_up

commands = typer.Typer()
workers = typer.Typer(help="See the workers.")


@command(commands)
def serve(
    session: Session,
    host: Annotated[str | None, typer.Option(metavar="H", help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(metavar="P", min=0, max=65535, help="Default: 8750. 0: any.")] = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Take requests, but run nothing.")] = False,
) -> None:
    """Run the API, the scheduler and one worker, until Ctrl+C."""
    from attune import app

    settings = session.settings
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("attune").setLevel(logging.INFO)
    host = settings.server.host if host is None else host

    def on_ready(url: str) -> None:
        end_start_up()
        token_file = settings.home / home.TOKEN
        terminal.note(f"Attune is serving at {url}. Its token is in {token_file}")
        if not host.startswith("127.") and host not in ("localhost", "::1"):
            terminal.note("This is plain HTTP beyond loopback. Put a TLS proxy in front of it.", "yellow")
        session.show({"url": url, "token_file": str(token_file)}, lambda _: None)
        sys.stdout.flush()

    app.serve(settings, host, settings.server.port if port is None else port, not no_worker, on_ready)


@command(commands)
def prune(session: Session) -> None:
    """Delete the logs and files that are older than artifacts.retention_days."""
    api = session.connect()
    with terminal.progress("Pruning"):
        done = api.call("POST", "/prune")
    session.show(done, lambda _: terminal.say(f"Deleted the logs and files of {done['artifacts']} execution(s)."))


@command(commands)
def doctor(session: Session) -> int:
    """Check this machine and these settings."""
    from attune.cli.doctor import examine

    findings = examine(session)
    rows = [(each["check"], each["status"], each["detail"]) for each in findings]
    session.show(
        findings, lambda _: terminal.print_fields((name, f"{state:8} {detail}") for name, state, detail in rows)
    )
    return 1 if any(each["status"] == "failed" for each in findings) else 0


@command(workers, "list")
def list_workers(session: Session) -> None:
    """List the workers that have registered."""
    found = session.connect().call("GET", "/workers")["items"]
    rows = [
        (
            *(each["id"], each["name"], each["status"], terminal.ago(each["last_heartbeat"])),
            *(each["capabilities"]["max_concurrent_tasks"], ", ".join(each["capabilities"]["runtimes"])),
        )
        for each in found
    ]
    headers = ("ID", "NAME", "STATE", "HEARTBEAT", "SLOTS", "RUNTIMES")
    session.show(found, lambda _: terminal.print_table(headers, rows, "No worker has registered yet."))
