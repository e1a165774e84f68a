"""Attune runs operators' actions and keeps one true record of each execution.

The public Python surface is the names here and those in `attune.runtimes`. Every other module is internal.
"""

from attune.client.typed import Client
from attune.model.errors import AttuneError, NotFoundError, RefusedError, UnreachableError
from attune.model.execution import Execution, Operation

__all__ = ["AttuneError", "Client", "Execution", "NotFoundError", "Operation", "RefusedError", "UnreachableError"]
