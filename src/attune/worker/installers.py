"""The commands that fill a dependency environment."""

import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from attune.isolation.launch import PYTHON
from attune.model.action import Dependencies
from attune.runtimes.base import SetupError
from attune.worker.indexes import is_index_off

SOURCE = "source"
# What `attune.guest` is written for.
_OLDEST_PYTHON = ">=3.11"


def source_folder(wanted: Dependencies, target: Path) -> Path:
    """Where the copy of the pack goes, in which the commands run.

    npm installs into it. uv may only point to it, for a package of the pack's own, so it must not move afterwards.
    """
    return target if wanted["installer"] == "npm" else target.with_name(SOURCE)


def commands(wanted: Dependencies, target: Path, python: str) -> Iterator[list[str]]:
    """Each is asked for once the one before has succeeded."""
    return _npm(target) if wanted["installer"] == "npm" else _uv(wanted, target, python)


def _npm(target: Path) -> Iterator[list[str]]:
    if (npm := shutil.which("npm")) is None:
        raise SetupError("Its package.json needs npm, which is not installed on this worker.")
    is_locked = any((target / name).exists() for name in ("package-lock.json", "npm-shrinkwrap.json"))
    yield [npm, "ci" if is_locked else "install", "--omit=dev", "--no-audit", "--no-fund", "--no-update-notifier"]


def _uv(wanted: Dependencies, target: Path, python: str) -> Iterator[list[str]]:
    from uv import find_uv_bin

    uv = find_uv_bin()
    python = _python(wanted["python"], python)
    yield [uv, "venv", "--quiet", "--relocatable", "--no-project", "--python", python, str(target)]
    install = [uv, "pip", "install", "--python", str(target), *(["--no-index"] if is_index_off() else [])]
    if wanted["listed_in"] or wanted["packages"]:
        yield [*install, *(["-r", wanted["listed_in"]] if wanted["listed_in"] else []), "--", *wanted["packages"]]
    if wanted["lent"]:
        yield [*install, "--target", str(target / "lent"), "--", *wanted["lent"]]
        # Named to be read last. Not written by the worker, which a package could have left a link for.
        yield ["/bin/sh", "-c", 'cd "$0"/lib/*/site-packages && echo ../../../lent >"~lent.pth"', str(target)]


def _python(versions: str | None, own: str) -> str:
    """The worker's own if that will do. Otherwise uv looks for another on the machine."""
    from packaging.specifiers import SpecifierSet

    if not versions or (own == PYTHON and SpecifierSet(versions).contains(platform.python_version(), prereleases=True)):
        return own
    return f"{versions},{_OLDEST_PYTHON}"
