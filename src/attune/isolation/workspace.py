"""Each execution's private folder. It holds the parameters, so it is emptied at the finish."""

import itertools
import os
import stat

from attune.guest.files import write_private

_PRIVATE_FOLDER = stat.S_IFDIR | 0o700
_PRIVATE_FIFO = stat.S_IFIFO | 0o600
_KEPT = ("work", "files", "bell")
_EMPTIED = ("parameters.json", "result")


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = path
        self.working_dir = f"{path}/work"
        self.files_dir = f"{path}/files"
        self.bell = f"{path}/bell"
        self.inhabited = False
        """A process of the action may live on, and could reach into the folder if it were used again."""

    def write(self, name: str, data: bytes) -> str:
        write_private(path := f"{self.path}/{name}", data)
        return path

    def is_as_given(self) -> bool:
        """Whether the action left nothing in its two folders, and left what it was given alone."""
        try:
            folders = self.working_dir, self.files_dir
            return os.lstat(self.bell).st_mode == _PRIVATE_FIFO and all(
                os.lstat(folder).st_mode == _PRIVATE_FOLDER and not os.listdir(folder) for folder in folders
            )
        except OSError:
            return False


class Workspaces:
    """Emptied ones are used again: on ext4, making and removing their few inodes costs as much as a fork."""

    def __init__(self, root: str) -> None:
        self._names = (f"{root}/{number}" for number in itertools.count(1))
        self._spare: list[str] = []

    def take(self) -> Workspace:
        if self._spare:
            return Workspace(self._spare.pop())
        workspace = Workspace(next(self._names))
        for folder in workspace.path, workspace.working_dir, workspace.files_dir:
            os.mkdir(folder, 0o700)
        os.mkfifo(workspace.bell, 0o600)
        return workspace

    def take_back(self, workspace: Workspace) -> bool:
        """For one that `is_as_given`, with no process left in it. False if it has to be removed after all."""
        try:
            for name in os.listdir(workspace.path):
                path = f"{workspace.path}/{name}"
                if name in _EMPTIED:
                    os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK))
                elif name not in _KEPT:
                    os.unlink(path)
            # No path that one action was given leads to another's files.
            os.rename(workspace.path, spare := next(self._names))
        except OSError:
            return False
        self._spare.append(spare)
        return True
