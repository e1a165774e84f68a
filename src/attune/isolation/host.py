"""Runs actions as processes of this machine, each below a keeper."""

import asyncio
import marshal
import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from attune.config import Settings
from attune.guest import files, wire
from attune.isolation import entering
from attune.isolation.accounts import Account
from attune.isolation.channel import Channel
from attune.isolation.kit import Kit
from attune.isolation.launch import (
    BARE,
    USUAL,
    Command,
    Ending,
    Interpreter,
    KeeperLostError,
    Launch,
    Output,
    PythonCall,
    StartError,
)
from attune.isolation.launcher import Keeper, Launcher
from attune.isolation.strays import INCARNATION_VARIABLE, kill_strays
from attune.isolation.streams import FileStream, Pipes, PipeStream
from attune.telemetry import counts

_ALWAYS_PASSED = ("PATH", "HOME", "USER", "TZ", "LANG", "LANGUAGE")
_PER_PROCESS = ("open_files", "file_size")


class Host:
    kind = "host"

    def __init__(self, directory: Path, kit: Kit, settings: Settings, user: Account | None, python: str) -> None:
        """`directory` is that of the worker's life. With a `user`, actions run as that, and their keepers do not."""
        self.limits = settings.limits
        self.kit = kit
        self.user = user
        self.python = python
        self.pipes = Pipes()
        self._directory = directory
        self._kill_grace = settings.worker.kill_grace
        passed = {*_ALWAYS_PASSED, *settings.worker.passthrough_env}
        env = {name: value for name, value in os.environ.items() if name in passed or name.startswith("LC_")}
        self.path = env.get("PATH", os.defpath)
        env |= {"PATH": f"{kit.tools}:{self.path}"} | ({"HOME": user.home, "USER": user.name} if user else {})
        self.env = env
        """What every action starts with."""
        self._marker = {INCARNATION_VARIABLE: directory.name}
        # A daemon that is meant to live on has a launcher of its own, which neither marks nor adopts it.
        self._env = {False: env | self._marker, True: env}
        self._launchers: dict[tuple[Interpreter, bool], Launcher] = {}
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._launcher(BARE, keep_processes=False)

    @property
    def guest(self) -> str:
        return self.kit.guest if self.user else Kit.OWN_GUEST

    def locate(self, program: str, path: str | None) -> str | None:
        if self.user:
            # Root's PATH may lead through folders that the user cannot enter, so it is looked up as that user.
            return program
        return shutil.which(program, path=path) or shutil.which(program)

    async def warm(self, interpreter: Interpreter, keep_processes: bool, seconds: float) -> None:
        """Waits for its `preload`, which is no part of any action's time. Raises StartError."""
        if interpreter is BARE or not self._may_fork(interpreter):
            return
        if not (launcher := self._launcher(interpreter, keep_processes)).started.done():
            await asyncio.wait([launcher.started], timeout=seconds)
        if not launcher.started.done():
            launcher.close()
            raise StartError(f"Its preload took longer than worker.build_timeout ({seconds:g} s).")
        if problem := launcher.started.result():
            raise StartError(problem)

    async def run(self, launch: Launch, channel: Channel, output: Output) -> Ending:
        """Returns once every process of the action is gone. Cancelling stops them, and still returns the ending."""
        if self.user and launch.wrappers is None:
            launch = self._for_the_user(launch, channel)
        with ExitStack() as resources:
            descriptors = [self._memory_file(self._encode(launch, channel), resources), self._stdin(launch, resources)]
            for name, sink in ("stdout", output.stdout), ("stderr", output.stderr):
                stream = (
                    FileStream(f"{channel.folder}/{name}", sink)
                    if launch.keep_processes
                    else PipeStream(self.pipes, sink)
                )
                resources.callback(stream.close)
                descriptors.append(stream.writer)
                if channel.workspace.is_lent:
                    # Or `echo >/dev/stderr` would be refused. No path leads to a pipe from outside its processes.
                    os.fchmod(stream.writer, 0o666)
            self.pipes.watch(bell := channel.open_bell(), channel.ring)
            resources.callback(channel.close)
            resources.callback(self.pipes.drain, bell)
            return await self._supervise(launch, channel.folder, descriptors)

    async def close(self) -> None:
        for launcher in self._launchers.values():
            launcher.close()
        for launcher in self._launchers.values():
            await asyncio.to_thread(launcher.reap, self._kill_grace)
        self.pipes.close()
        os.close(self._nothing)

    def _may_fork(self, interpreter: Interpreter) -> bool:
        """A launcher is the worker's user. A pack's `preload`, or a package in its environment, would run as that."""
        return not self.user or interpreter in (BARE, USUAL)

    def _for_the_user(self, launch: Launch, channel: Channel) -> Launch:
        if isinstance(program := launch.program, PythonCall) and not self._may_fork(program.interpreter):
            python = program.interpreter.command(self.python)
            launch = replace(launch, program=entering.python_alone(python, self.guest, program, launch, channel))
        channel.workspace.lend(self.user)
        return launch

    def _stdin(self, launch: Launch, resources: ExitStack) -> int:
        if launch.stdin is None:
            return self._nothing
        return launch.stdin if isinstance(launch.stdin, int) else self._memory_file(launch.stdin, resources)

    def _confinement(self, launch: Launch) -> tuple[dict[str, float], Any] | None:
        """What takes a fork, since a spawned program cannot be told to give it up."""
        rlimits = {name: int(most) for name, most in launch.limits.items() if name in _PER_PROCESS}
        user = (self.user.uid, self.user.gid, self.user.groups) if self.user and launch.wrappers is None else None
        return (rlimits, user) if rlimits or user else None  # type: ignore[return-value]

    async def _supervise(self, launch: Launch, workspace: str, descriptors: list[int]) -> Ending:
        order = (
            launch.timeout,
            self._kill_grace,
            launch.keep_processes,
            workspace,
            launch.fence and launch.fence.for_keeper,
            {name: most for name, most in launch.limits.items() if name not in _PER_PROCESS},
            launch.wrappers or 0,
            launch.tied,
        )
        launcher, keeper, waiting = self._hand_over(launch, order, descriptors)
        while True:
            try:
                report = await waiting
                break
            except asyncio.CancelledError:
                waiting = keeper.stop_action()
        if report is None:
            await asyncio.to_thread(kill_strays, "ATTUNE_CHANNEL", workspace, wire.noted_action(descriptors[0]))
            raise KeeperLostError("The process that supervised the action was killed, so the action was stopped.")
        if isinstance(report, str):
            launcher.release(keeper)
            raise StartError(f"The action could not be started: {report}")
        status, stopped, killed, spared, *usage = report
        if launch.keep_processes or spared:
            keeper.close()
        else:
            launcher.release(keeper)
        code = None if status is None else os.waitstatus_to_exitcode(status)
        signal = -code if code is not None and code < 0 else None
        timed_out, cut_short = stopped == wire.DEADLINE, stopped in (wire.ASKED, wire.FENCED)
        return Ending(128 + signal if signal else code, signal, timed_out, cut_short, killed, spared, *usage)

    def _hand_over(
        self, launch: Launch, order: tuple[Any, ...], descriptors: list[int]
    ) -> tuple[Launcher, Keeper, asyncio.Future[Any]]:
        program = launch.program
        interpreter = BARE if isinstance(program, Command) else program.interpreter
        kind = wire.SPAWNING if isinstance(program, Command) and not self._confinement(launch) else wire.FORKING
        # An idle keeper or launcher may have been killed a moment ago. An order that was not sent started nothing.
        for _ in range(100):
            launcher, keeper = self._launcher(interpreter, launch.keep_processes), None
            try:
                keeper = launcher.acquire(kind)
                waiting = keeper.start(order, descriptors)
                counts.launches[launch.runtime, "reused" if launcher.has_launched else "new"] += 1
                launcher.has_launched = True
                return launcher, keeper, waiting
            except ConnectionError:
                if keeper is not None:
                    keeper.close()
        raise StartError("The action could not be started: the launcher keeps dying.")

    def _launcher(self, interpreter: Interpreter, keep_processes: bool) -> Launcher:
        launcher = self._launchers.get((interpreter, keep_processes))
        if launcher is None or launcher.closed:
            self._launchers = {key: each for key, each in self._launchers.items() if not (each.closed and each.reap(0))}
            scratch = tempfile.mkdtemp(prefix="launcher-", dir=self._directory)
            launcher = Launcher(interpreter, self.python, self._env[keep_processes], scratch, keep_processes)
            self._launchers[interpreter, keep_processes] = launcher
        return launcher

    def _encode(self, launch: Launch, channel: Channel) -> bytes:
        env, program, confinement = launch.env, launch.program, self._confinement(launch)
        if "PATH" in env:
            env = env | {"PATH": f"{self.kit.tools}:{env['PATH']}"}
        parts: Any
        if isinstance(program, PythonCall):
            variables = ["\0".join(each).encode(errors="surrogateescape") for each in (env, env.values())]
            call = entering.call_of(program, launch, channel)
            parts = (call, variables, launch.working_dir, confinement and (channel.folder, *confinement, None))
        else:
            command = (
                program.argv,
                (self._env[launch.keep_processes] if launch.wrappers is None else self._marker) | env,
            )
            parts = (
                (None, None, launch.working_dir, (channel.folder, *confinement, command))
                if confinement
                else (*command, launch.working_dir)
            )
        return marshal.dumps(parts, wire.MARSHAL_VERSION)

    @staticmethod
    def _memory_file(data: bytes, resources: ExitStack) -> int:
        descriptor = os.memfd_create("attune")
        resources.callback(os.close, descriptor)
        files.write_all(descriptor, data)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor
