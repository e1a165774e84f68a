"""Checks out one commit of a repository, with the user's own git and its settings."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from attune.model.errors import RefusedError, nearest, shorten

# In a hook, they would point our commands at the user's own repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


def check_out(url: str, ref: str | None, folder: Path, shown: str) -> None:
    """`ref` is a branch, a tag or a commit."""
    if not shutil.which("git"):
        raise RefusedError("Installing from a repository needs git, which is not on the PATH.")
    _git(folder, "init", "--quiet")
    fetched, commit = _git(folder, "fetch", "--quiet", "--depth=1", "--", url, ref or "HEAD"), "FETCH_HEAD"
    if "shallow" in fetched.stderr:
        fetched = _git(folder, "fetch", "--quiet", "--", url, ref or "HEAD")
    if fetched.returncode and ref:
        listed = _git(folder, "ls-remote", "--refs", "--", url)
        if not listed.returncode:
            # Only a whole history can resolve the start of a hash, and not every server gives a commit by its hash.
            if re.fullmatch(r"[0-9a-fA-F]{4,64}", ref):
                fetched, commit = _git(folder, "fetch", "--quiet", "--", url, "+refs/*:refs/theirs/*"), ref
            if fetched.returncode or _git(folder, "rev-parse", "--verify", f"{commit}^{{commit}}").returncode:
                names = re.findall(r"refs/(?:heads|tags)/(\S+)", listed.stdout)
                raise RefusedError(f"{shown} has no branch, tag or commit {shorten(ref)!r}.{nearest(ref, names)}")
    done = fetched if fetched.returncode else _git(folder, "-c", "core.autocrlf=false", "checkout", "--quiet", commit)
    if done.returncode:
        said = " ".join(without_password(done.stderr).split())
        raise RefusedError(f"{shown} could not be fetched. git said: {shorten(said, 600)}")


def without_password(text: str) -> str:
    """A token is often given in the place of the user's name."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
