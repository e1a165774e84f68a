"""Runs actions as processes of this machine, each below a keeper."""

import asyncio
import marshal
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from attune.guest import files, wire
from attune.isolation.channel import Channel, install_tools
from attune.isolation.launch import BARE, Command, Ending, Interpreter, KeeperLostError, Launch, Output, StartError
from attune.isolation.launcher import Keeper, Launcher
from attune.isolation.strays import INCARNATION_VARIABLE, kill_strays
from attune.isolation.streams import FileStream, Pipes, PipeStream
from attune.model.limits import Limits

_ALWAYS_PASSED = ("PATH", "HOME", "USER", "TZ", "LANG", "LANGUAGE")


class Host:
    def __init__(
        self, directory: Path, incarnation: str, limits: Limits, kill_grace: float, passthrough_env: list[str]
    ) -> None:
        self.limits = limits
        self._directory = directory
        self._kill_grace = kill_grace
        install_tools(directory / "bin")
        passed = {*_ALWAYS_PASSED, *passthrough_env}
        env = {name: value for name, value in os.environ.items() if name in passed or name.startswith("LC_")}
        self._tools = str(directory / "bin")
        self.path = env.get("PATH", os.defpath)
        """The worker's own."""
        env["PATH"] = f"{self._tools}:{self.path}"
        # A daemon that is meant to live on has a launcher of its own, which neither marks nor adopts it.
        self._env = {False: env | {INCARNATION_VARIABLE: incarnation}, True: env}
        self._launchers: dict[tuple[Interpreter, bool], Launcher] = {}
        self._pipes = Pipes()
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._launcher(BARE, keep_processes=False)

    async def warm(self, interpreter: Interpreter, keep_processes: bool, seconds: float) -> None:
        """Waits for its `preload`, which is no part of any action's time. Raises StartError."""
        if not (launcher := self._launcher(interpreter, keep_processes)).started.done():
            await asyncio.wait([launcher.started], timeout=seconds)
        if not launcher.started.done():
            launcher.close()
            raise StartError(f"Its preload took longer than worker.build_timeout ({seconds:g} s).")
        if problem := launcher.started.result():
            raise StartError(problem)

    async def run(self, launch: Launch, channel: Channel, output: Output) -> Ending:
        """Returns once every process of the action is gone. Cancelling stops them, and still returns the ending."""
        with ExitStack() as resources:
            descriptors = [self._memory_file(self._encode(launch, channel), resources)]
            descriptors.append(self._nothing if launch.stdin is None else self._memory_file(launch.stdin, resources))
            for name, sink in ("stdout", output.stdout), ("stderr", output.stderr):
                stream = (
                    FileStream(f"{channel.folder}/{name}", sink)
                    if launch.keep_processes
                    else PipeStream(self._pipes, sink)
                )
                resources.callback(stream.close)
                descriptors.append(stream.writer)
            self._pipes.watch(bell := channel.open_bell(), channel.ring)
            resources.callback(channel.close)
            resources.callback(self._pipes.drain, bell)
            return await self._supervise(launch, channel.folder, descriptors)

    async def close(self) -> None:
        for launcher in self._launchers.values():
            launcher.close()
        for launcher in self._launchers.values():
            await asyncio.to_thread(launcher.reap, self._kill_grace)
        self._pipes.close()
        os.close(self._nothing)

    async def _supervise(self, launch: Launch, workspace: str, descriptors: list[int]) -> Ending:
        order = (
            launch.timeout,
            self._kill_grace,
            launch.keep_processes,
            workspace,
            launch.fence and launch.fence.for_keeper,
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
        status, stopped, killed, spared = report
        if launch.keep_processes or spared:
            keeper.close()
        else:
            launcher.release(keeper)
        code = None if status is None else os.waitstatus_to_exitcode(status)
        signal = -code if code is not None and code < 0 else None
        timed_out, cut_short = stopped == wire.DEADLINE, stopped in (wire.ASKED, wire.FENCED)
        return Ending(128 + signal if signal else code, signal, timed_out, cut_short, killed, spared)

    def _hand_over(
        self, launch: Launch, order: tuple[Any, ...], descriptors: list[int]
    ) -> tuple[Launcher, Keeper, asyncio.Future[Any]]:
        program = launch.program
        kind, interpreter = (
            (wire.SPAWNING, BARE) if isinstance(program, Command) else (wire.FORKING, program.interpreter)
        )
        # An idle keeper or launcher may have been killed a moment ago. An order that was not sent started nothing.
        for _ in range(100):
            launcher, keeper = self._launcher(interpreter, launch.keep_processes), None
            try:
                keeper = launcher.acquire(kind)
                return launcher, keeper, keeper.start(order, descriptors)
            except ConnectionError:
                if keeper is not None:
                    keeper.close()
        raise StartError("The action could not be started: the launcher keeps dying.")

    def _launcher(self, interpreter: Interpreter, keep_processes: bool) -> Launcher:
        launcher = self._launchers.get((interpreter, keep_processes))
        if launcher is None or launcher.closed:
            self._launchers = {key: each for key, each in self._launchers.items() if not (each.closed and each.reap(0))}
            scratch = tempfile.mkdtemp(prefix="launcher-", dir=self._directory)
            launcher = Launcher(interpreter, self._env[keep_processes], scratch, keep_processes)
            self._launchers[interpreter, keep_processes] = launcher
        return launcher

    def _encode(self, launch: Launch, channel: Channel) -> bytes:
        env, program = launch.env, launch.program
        if "PATH" in env:
            env = env | {"PATH": f"{self._tools}:{env['PATH']}"}
        if isinstance(program, Command):
            parts: Any = (program.argv, self._env[launch.keep_processes] | env, launch.working_dir)
        else:
            call = (
                program.path,
                program.module,
                program.function,
                launch.parameters,
                program.search_path,
                self.limits.depth,
                channel.folder,
                program.convention and (*program.convention, launch.timeout),
            )
            variables = ["\0".join(each).encode(errors="surrogateescape") for each in (env, env.values())]
            parts = (call, variables, launch.working_dir)
        return marshal.dumps(parts, wire.MARSHAL_VERSION)

    @staticmethod
    def _memory_file(data: bytes, resources: ExitStack) -> int:
        descriptor = os.memfd_create("attune")
        resources.callback(os.close, descriptor)
        files.write_all(descriptor, data)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor
