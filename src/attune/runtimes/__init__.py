"""How a language is launched. These names are public, for runtimes that plug in by entry point."""

from attune.runtimes.base import ExecutionContext, ExecutionResult, Runtime, SetupError
from attune.runtimes.process import CommandRuntime

__all__ = ["CommandRuntime", "ExecutionContext", "ExecutionResult", "Runtime", "SetupError"]
