import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from attune.cli import datastore, history, operating, packs, running, secrets, team, terminal, workers
from attune.cli.session import ConfigOption, EnvOption, JsonOption
from attune.model.errors import AttuneError, RefusedError

application = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in running.commands, history.commands, team.commands, operating.commands:
    application.add_typer(group)
_SUBJECTS = {
    "pack": packs.pack,
    "action": packs.action,
    "secret": secrets.secret,
    "datastore": datastore.datastore,
    "workers": workers.workers,
    "token": team.token,
    "env": team.env,
    "db": operating.db,
}
for name, group in _SUBJECTS.items():
    application.add_typer(group, name=name)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"attune {version('attune-actions')}")
        raise typer.Exit


@application.callback()
def _root(
    config: ConfigOption = None,
    env: EnvOption = None,
    json: JsonOption = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Run actions, and keep a true record of each execution. Try: attune run core.echo message=hello"""


def main() -> None:
    # Importing the server's libraries makes many objects and no garbage. `end_start_up` turns it back on.
    gc.disable()
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = _dispatch(sys.argv[1:] or ["--help"])
    # All that we opened is closed. Taking those libraries apart again would be a tenth of the command's time.
    os._exit(status)


def _dispatch(arguments: list[str]) -> int:
    try:
        status: int = application(arguments, prog_name="attune", standalone_mode=False) or 0
        sys.stdout.flush()
        return status
    except (SystemExit, BrokenPipeError):
        # The reader of our output has left.
        return 1
    except typer.TyperException as misuse:
        said = misuse.format_message().rstrip()
        hint = f" See `{context.command_path} --help`." if (context := getattr(misuse, "ctx", None)) else ""
        error: AttuneError = RefusedError(f"{said}{'' if said.endswith(('.', '?', '?)')) else '.'}{hint}", 400)
    except AttuneError as caught:
        error = caught
    except OSError as caught:
        error = RefusedError(f"{caught.filename}: {caught.strerror}." if caught.filename else str(caught), 400)
    if "--json" in arguments:
        with suppress(OSError):
            terminal.print_json(error.as_problem())
    terminal.note(f"Error: {error}", "red")
    return 2 if isinstance(error, RefusedError) else 3
