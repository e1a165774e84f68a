import os

from attune.isolation.launch import PythonCall
from attune.runtimes.base import ExecutionContext
from attune.runtimes.process import ProcessRuntime


class PythonRuntime(ProcessRuntime):
    """Runs in a fork of the launcher, so an action does not wait for Python to start."""

    name = "python"
    suffix = ".py"

    def _program(self, context: ExecutionContext, script: str) -> PythonCall:
        search_path = [os.path.dirname(script)] if context.code is None else []
        if context.pack_dir:
            search_path += [f"{context.pack_dir}/lib", str(context.pack_dir)]
        return PythonCall(script, context.entry_point, search_path)
