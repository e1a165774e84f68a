import os
import sys

from attune.isolation.launch import PythonCall
from attune.runtimes.base import ExecutionContext
from attune.runtimes.process import ProcessRuntime


class PythonRuntime(ProcessRuntime):
    """Runs in a fork of the launcher, so an action does not wait for Python to start."""

    name = "python"
    suffix = ".py"
    calls_run = True

    def _program(self, context: ExecutionContext, script: str) -> PythonCall:
        search_path = [os.path.dirname(script)] if context.code is None else []
        if context.pack_dir:
            search_path += [f"{context.pack_dir}/lib", str(context.pack_dir)]
        # Under its own name where that hides nothing, so that a process spawned by `multiprocessing` can import it.
        stem = os.path.basename(script).removesuffix(".py")
        module = stem if stem.isidentifier() and stem not in sys.stdlib_module_names else "__action__"
        module = module if context.entry_point else "__main__"
        return PythonCall(script, module, context.entry_point, search_path, context.interpreter)
