"""An SSH server on loopback, which runs commands in /bin/sh as the test's own user."""

import asyncio
import os
import signal
import threading
from contextlib import contextmanager, suppress
from subprocess import PIPE

import asyncssh

PASSWORD = "the-ssh-password"


class _Gate(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, _, password):
        return password == PASSWORD

    def connection_requested(self, host, *_):
        return host == "127.0.0.1"


class SshServer:
    def __init__(self):
        self.host_key, self.user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        self.commands = []
        self.path = os.defpath

    @property
    def known_host(self):
        return f"[127.0.0.1]:{self.port},[localhost]:{self.port} {self.host_key.export_public_key().decode()}"

    @contextmanager
    def running(self):
        async def listen():
            allowed = asyncssh.import_authorized_keys(self.user_key.export_public_key().decode())
            options = {"server_host_keys": [self.host_key], "authorized_client_keys": allowed, "sftp_factory": True}
            return await asyncssh.create_server(
                _Gate, "127.0.0.1", 0, process_factory=self._run, encoding=None, **options
            )

        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        listener = asyncio.run_coroutine_threadsafe(listen(), loop).result()
        self.port = listener.get_port()
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(listener.close)

    async def _run(self, session):
        async def pass_on(reader, writer):
            while data := await reader.read(65536):
                writer.write(data)

        async def end_with_the_session():
            await session.wait_closed()
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

        self.commands.append(session.command)
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "start_new_session": True, "env": {"PATH": self.path}}
        shell = await asyncio.create_subprocess_shell(session.command, **options)
        ending = asyncio.create_task(end_with_the_session())
        if "cat" in session.command.split("(")[-1]:
            await pass_on(session.stdin, shell.stdin)
        shell.stdin.close()
        await asyncio.gather(pass_on(shell.stdout, session.stdout), pass_on(shell.stderr, session.stderr))
        session.exit(await shell.wait())
        await ending
