"""Each execution's private folder. It holds the parameters, so it is emptied at the finish."""

import os
import shutil
import stat
from contextlib import suppress

from attune.guest.wire import write_private

_PRIVATE_FOLDER = stat.S_IFDIR | 0o700


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = path
        self.working_dir = f"{path}/work"
        self.files_dir = f"{path}/files"

    def write(self, name: str, data: bytes) -> str:
        write_private(path := f"{self.path}/{name}", data)
        return path

    def is_as_given(self) -> bool:
        """Whether the action left nothing in its two folders, and left them alone."""
        try:
            folders = self.working_dir, self.files_dir
            return all(os.lstat(folder).st_mode == _PRIVATE_FOLDER and not os.listdir(folder) for folder in folders)
        except OSError:
            return False


class Workspaces:
    """Empty ones are used again under a new name: on ext4, making and removing folders costs as much as a fork."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._spare: list[str] = []

    def take(self, execution_id: int) -> Workspace:
        workspace = Workspace(f"{self._root}/{execution_id}")
        if self._spare:
            os.rename(self._spare.pop(), workspace.path)
        else:
            for folder in workspace.path, workspace.working_dir, workspace.files_dir:
                os.mkdir(folder, 0o700)
        return workspace

    def take_back(self, workspace: Workspace) -> bool:
        """For one that `is_as_given`, with no process left in it. False if it has to be removed after all."""
        try:
            for name in os.listdir(workspace.path):
                if name not in ("work", "files"):
                    os.unlink(f"{workspace.path}/{name}")
        except OSError:
            return False
        self._spare.append(workspace.path)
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
