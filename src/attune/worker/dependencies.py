"""Gives an action its dependency environment, and builds that if nobody has yet.

In a slot, `ready` exists only when it is whole. Whoever holds `lock` builds `partial`, and then renames it.
"""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path

from attune import home, shelf
from attune.guest.copying import copy_writable
from attune.guest.removal import remove_tree
from attune.isolation.channel import Channel
from attune.isolation.host import Host
from attune.isolation.launch import PYTHON, Command, KeeperLostError, Launch, Output
from attune.isolation.workspace import Workspaces
from attune.model.action import Action, Dependencies
from attune.runtimes.base import SetupError
from attune.worker import installers
from attune.worker.indexes import installers_variables
from attune.worker.progress import Progress

_POLL_SECONDS = 0.05
# An environment is of no use to another Python.
_PYTHON_TAG = sha256(f"{PYTHON} {sys.version}".encode()).hexdigest()[:6]


class Environments:
    def __init__(self, root: Path, host: Host, workspaces: Workspaces, build_timeout: float) -> None:
        self._root = root
        self._host = host
        self._workspaces = workspaces
        self._build_timeout = build_timeout

    @asynccontextmanager
    async def of(self, action: Action, wanted: Dependencies, pack_dir: Path, output: Output) -> AsyncIterator[Path]:
        """Its folder, which is not pruned until the block ends."""
        slot = self._root / f"{action.pack}-{wanted['key']}-{_PYTHON_TAG}"
        with shelf.using(slot):
            if not (ready := slot / "ready").exists():
                await self._see_it_built(slot, action.pack, wanted, pack_dir, output)
            if wanted["installer"] == "npm":
                _link(pack_dir / "node_modules", ready / "node_modules")
            yield ready

    async def _see_it_built(self, slot: Path, pack: str, wanted: Dependencies, pack_dir: Path, output: Output) -> None:
        failure = slot / "failure"
        earlier = _date_of(failure)
        if (lock := home.take_lock(slot / "lock")) is None:
            output.message(f"Waiting for another execution to install the dependencies of {pack}.")
        while lock is None:
            await asyncio.sleep(_POLL_SECONDS)
            lock = home.take_lock(slot / "lock")
        try:
            if (slot / "ready").exists():
                return
            # All who waited for a build share its failure, and do not each repeat it. Whoever comes later tries anew.
            if _date_of(failure) != earlier:
                raise SetupError(failure.read_text())
            output.message(f"Installing the dependencies of {pack} with {wanted['installer']}.")
            began = time.monotonic()
            try:
                await self._build(slot, wanted, pack_dir, output)
            except SetupError as error:
                failure.write_text(text := output.masked(f"The dependencies of {pack} could not be installed. {error}"))
                raise SetupError(text) from None
            output.message(f"Installed the dependencies of {pack} in {time.monotonic() - began:.1f} s.")
        finally:
            os.close(lock)

    async def _build(self, slot: Path, wanted: Dependencies, pack_dir: Path, output: Output) -> None:
        # A name of its own, since a thread of a cancelled build may still be writing to the last.
        target = slot / f"partial-{os.urandom(4).hex()}"
        source, until = installers.source_folder(wanted, target), time.monotonic() + self._build_timeout
        await asyncio.to_thread(_copy_afresh, pack_dir, source, slot)
        variables = installers_variables(wanted["names_its_index"])
        for command in installers.commands(wanted, target):
            await self._run(command, source, variables, until, output)
        # Or a loss of power could leave it in place, with files that are empty.
        await asyncio.to_thread(_sync, target)
        target.rename(slot / "ready")

    async def _run(self, command: list[str], folder: Path, env: dict[str, str], until: float, output: Output) -> None:
        """Below a keeper, as an action is, so that a cancel or the worker's death leaves nothing of it."""
        workspace, progress = self._workspaces.take(), Progress(output)
        launch = Launch(
            program=Command(command),
            parameters={},
            env=env | {"ATTUNE_CHANNEL": workspace.path},
            working_dir=str(folder),
            stdin=None,
            timeout=until - time.monotonic(),
            keep_processes=False,
            fence=None,
        )
        try:
            ending = await self._host.run(launch, Channel(workspace, {}, self._host.limits, output.message), progress)
        except KeeperLostError as error:
            raise SetupError(str(error)) from None
        finally:
            remove_tree(workspace.path)
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        if ending.timed_out:
            raise SetupError(f"It took longer than worker.build_timeout ({self._build_timeout:g} s).")
        if ending.exit_code != 0:
            raise SetupError(f"{Path(command[0]).name} said:\n{progress.last_words()}")


def _date_of(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _copy_afresh(pack_dir: Path, source: Path, slot: Path) -> None:
    for remains in source, *slot.glob("partial-*"):
        remove_tree(remains)
    copy_writable(pack_dir, source)


def _sync(folder: Path) -> None:
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    ctypes.CDLL(None).syncfs(descriptor)
    os.close(descriptor)


def _link(path: Path, modules: Path) -> None:
    """Node's `import` looks only in the folders above the importing file."""
    if not path.is_symlink() or path.readlink() != modules:
        (new := modules.with_name(f"link-{os.urandom(4).hex()}")).symlink_to(modules)
        new.rename(path)
