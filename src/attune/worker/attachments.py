"""Moves the files that an action left into its spool folder."""

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from attune.model.errors import shorten, size_text
from attune.model.execution import RESULT, STDERR, STDOUT
from attune.model.limits import Limits

_RESERVED = (STDOUT, STDERR, RESULT)


@dataclass
class Attachments:
    paths: dict[str, str] = field(default_factory=dict)
    """Those to store, by name."""
    notes: list[str] = field(default_factory=list)
    error: str | None = None


def collect(files_dir: str, folder: str, limits: Limits) -> Attachments:
    """Raises OSError, or RecursionError for a file that is a thousand folders deep."""
    found = Attachments()
    sizes: dict[str, int] = {}
    for name, details in _walk(files_dir):
        if not stat.S_ISREG(details.st_mode):
            found.notes.append(f"{shorten(name, 200)!r} is not a regular file, so it was not attached.")
            continue
        sizes[name] = details.st_size
        if len(sizes) > limits.file_count:
            kept = shutil.move(files_dir, f"{folder}/files")
            found.error = f"It left more files than {limits.describe('file_count')}. They stay on the worker, in {kept}"
            return found
    taken = {name.partition("/")[0] for name in sizes}
    for name, size in sorted(sizes.items()):
        # A name that is not UTF-8 could be neither stored nor asked for.
        stored = os.fsencode(name).decode(errors="backslashreplace")
        if stored.partition("/")[0] in _RESERVED:
            while stored.partition("/")[0] in taken:
                stored = f"attached-{stored}"
            found.notes.append(f"{name} was attached as {stored}, since its name is taken.")
        os.makedirs(os.path.dirname(path := f"{folder}/{stored}"), exist_ok=True)
        shutil.move(f"{files_dir}/{name}", path)
        if size <= limits.file_size:
            found.paths[stored] = path
        elif not found.error:
            limit = limits.describe("file_size")
            found.error = f"The file {stored} ({size_text(size)}) is past {limit}. It stays on the worker, at {path}"
    return found


def _walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Links are never followed: through one, an action could attach what only the worker may read."""
    folders = [""] if os.path.isdir(root) and not os.path.islink(root) else []
    for folder in folders:
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name, entry.stat(follow_symlinks=False)
