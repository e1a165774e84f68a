"""One execution's private folder. It holds the parameters, so it goes at the finish."""

import os
import shutil
from contextlib import suppress

from attune.guest.wire import write_private


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = path
        self.working_dir = f"{path}/work"
        self.files_dir = f"{path}/files"
        for folder in path, self.working_dir, self.files_dir:
            os.mkdir(folder, 0o700)

    def write(self, name: str, data: bytes) -> str:
        write_private(path := f"{self.path}/{name}", data)
        return path

    def remove_if_bare(self) -> bool:
        """Removes it if the action left no files, which takes too little time to be worth a thread."""
        try:
            os.rmdir(self.working_dir)
            os.rmdir(self.files_dir)
            for name in os.listdir(self.path):
                os.unlink(f"{self.path}/{name}")
            os.rmdir(self.path)
        except OSError:
            return False
        return True


def remove_tree(path: str | os.PathLike[str]) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path):
        # Actions leave read-only folders, such as Go's module cache.
        for parent, folders, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    with suppress(OSError):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
