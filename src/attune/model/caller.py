import getpass
import os
from dataclasses import dataclass

DEFAULT_ENVIRONMENT = "default"
ENVIRONMENT_HEADER = "Attune-Environment"


@dataclass(frozen=True)
class Environment:
    id: int
    uuid: str
    name: str


@dataclass(frozen=True)
class Caller:
    """On whose behalf a verb is carried out."""

    user: str
    environment: Environment
    role: str = "admin"


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # Containers often run as a number that has no name.
        return str(os.getuid())
