import os

from attune.isolation.launch import Command
from attune.runtimes.base import ExecutionContext
from attune.runtimes.process import CommandRuntime

# `set -e` is ours to add only where we know that the interpreter takes it.
_POSIX_SHELLS = ("bash", "sh", "dash", "ash", "ksh", "zsh")


class ShellRuntime(CommandRuntime):
    """Runs under `bash -e`, or the interpreter that the first line names. The file needs no execute bit."""

    name = "shell"
    program = "bash"
    suffix = ".sh"

    def _program(self, context: ExecutionContext, script: str) -> Command:
        command = super()._program(context, script)
        # Many images have no bash.
        command.otherwise = "sh" if context.is_enclosed and not _interpreter_named_in(script) else None
        return command

    def command(self, context: ExecutionContext, script: str) -> list[str]:
        words = _interpreter_named_in(script)
        if words and os.path.basename(words[0]) == "env" and not any("=" in word for word in words):
            # Looked up by us, a missing interpreter is a setup error and not the action's status 127.
            words = [word for word in words[1:] if word != "-S"]
        program, *options = words or [self.program]
        strict = ["-e"] if os.path.basename(program) in _POSIX_SHELLS else []
        # Bash takes long options only before short ones, and nothing after a bare dash.
        dash = [option for option in options if option in ("-", "--")]
        return [program, *(option for option in options if option not in dash), *strict, *dash, script]


def _interpreter_named_in(script: str) -> list[str]:
    with open(script, "rb") as file:
        first_line = file.readline(512)
    return os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else []
