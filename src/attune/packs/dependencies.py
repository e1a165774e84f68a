"""Finds what a pack, or one script, needs installed."""

import json
import posixpath
import re
import tomllib
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from attune.model.action import Dependencies
from attune.model.errors import RefusedError
from attune.packs.contents import Contents

REQUIREMENTS = "requirements.txt"
_PYPROJECT = "pyproject.toml"
_PACKAGE = "package.json"
_NPM_FILES = (_PACKAGE, "package-lock.json", "npm-shrinkwrap.json", ".npmrc")
_INCLUDED = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
# A path, which makes the environment depend on more of the pack than its lists.
_LOCAL = re.compile(
    r"^\s*(?:-e|--editable|-f|--find-links|\.|[\w-]+/|\S+\.(?:whl|gz|zip)\b)|@\s*(?:file:|\.)", re.MULTILINE
)
_HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?:[ \t].*)?\n)*?)# ///[ \t]*$", re.MULTILINE)


class Lists:
    """The lists of dependencies in one pack."""

    def __init__(self, contents: Contents, pack: str) -> None:
        self._contents = contents
        self._files = contents.files
        self._pack = pack

    def for_script(self, runner: str, source: bytes, shown: str) -> Dependencies | None:
        """A header of its own takes the place of the pack's list. A shell gets the programs of Python's packages."""
        if runner == "node":
            return self.npm
        return self._from_header(source, shown) or self.python

    def lending(self, lent: Sequence[str], with_its_own: bool) -> Dependencies:
        own = (self.python if with_its_own else None) or self._made("uv", [])
        return own | {"key": _key([own["key"], *lent]), "lent": list(lent)}

    @cached_property
    def python(self) -> Dependencies | None:
        if REQUIREMENTS not in self._files:
            return self._from_pyproject() if _PYPROJECT in self._files else None
        paths, lists = [REQUIREMENTS], []
        for path in paths:
            lists.append(re.sub(r"(?m)(^|\s)#.*", "", self._text(path)).strip())
            named = (posixpath.join(posixpath.dirname(path), name) for name in _INCLUDED.findall(lists[-1]))
            paths += [each for each in map(posixpath.normpath, named) if each in self._files and each not in paths]
        if not lists[0]:
            return None
        lines = [line.strip() for each in lists for line in each.splitlines() if line.strip()]
        return self._made("uv", lines, REQUIREMENTS, local=any(map(_LOCAL.search, lists)))

    @cached_property
    def npm(self) -> Dependencies | None:
        if _PACKAGE not in self._files or any(name.startswith("node_modules/") for name in self._files):
            return None
        try:
            package = json.loads(self._text(_PACKAGE))
        except ValueError as error:
            raise RefusedError(f"{self._contents.shown(_PACKAGE)} is not valid JSON: {error}.") from None
        if not isinstance(package, dict) or not (package.get("dependencies") or package.get("optionalDependencies")):
            return None
        deciding = [package.get(key) for key in ("dependencies", "optionalDependencies", "overrides", "scripts")]
        local = "workspaces" in package or re.search(r'"(file:|\.\.?/)', json.dumps(deciding[:2])) is not None
        return self._made("npm", [*deciding, *(self._text(name) for name in _NPM_FILES[1:])], _PACKAGE, local=local)

    def _from_pyproject(self) -> Dependencies | None:
        document = _toml(self._text(_PYPROJECT), shown := self._contents.shown(_PYPROJECT))
        project, tool = _table(document, "project"), _table(document, "tool")
        packages, python = _wishes(project, shown)
        # Only its build backend can say what those are.
        computed = "dependencies" in project.get("dynamic", ()) or "dependencies" in _table(tool, "poetry")
        if not packages and not computed:
            return None
        local = computed or "path" in str(tool.get("uv")) or any(map(_LOCAL.search, packages))
        made = self._made("uv", [packages, python, tool.get("uv")], _PYPROJECT, local) | {"python": python}
        # uv would insist on a version, which a pack that is no package has no need of.
        return made if computed or "uv" in tool else made | {"listed_in": None, "packages": packages}

    def _from_header(self, source: bytes, shown: str) -> Dependencies | None:
        """As PEP 723 has it."""
        if b"# /// script" not in source:
            return None
        if not (header := _HEADER.search(source.decode("utf-8-sig", "replace").replace("\r\n", "\n"))):
            raise RefusedError(f"{shown}: its `# /// script` header must be comment lines, and end with `# ///`.")
        where = f"{shown}: its `# /// script` header"
        packages, python = _wishes(_toml(re.sub(r"(?m)^# ?", "", header[1]), where), where)
        return self._made("uv", [sorted(packages), python]) | {"packages": packages, "python": python}

    def _made(
        self, installer: Any, deciding: list[Any], listed_in: str | None = None, local: bool = False
    ) -> Dependencies:
        whole = [[name, sha256(file.data).hexdigest()] for name, file in sorted(self._files.items())] if local else []
        key = _key([self._pack, installer, deciding, whole])
        return {"installer": installer, "key": key, "listed_in": listed_in, "packages": [], "lent": [], "python": None}

    def _text(self, path: str) -> str:
        data = self._files[path].data if path in self._files else b""
        return data.decode(json.detect_encoding(data), errors="replace")


def _key(parts: list[Any]) -> str:
    return sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def _toml(text: str, shown: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise RefusedError(f"{shown} is not valid TOML: {error}.") from None


def _table(document: dict[str, Any], name: str) -> dict[str, Any]:
    return table if isinstance(table := document.get(name), dict) else {}


def _wishes(table: dict[str, Any], shown: str) -> tuple[list[str], str | None]:
    """The packages, and the versions of Python."""
    packages, python = table.get("dependencies", []), table.get("requires-python")
    if not isinstance(packages, list) or not all(isinstance(each, str) for each in [*packages, python or ""]):
        raise RefusedError(f'{shown} must be like `dependencies = ["requests<3"]` and `requires-python = ">=3.11"`.')
    try:
        SpecifierSet(python or "")
        for package in packages:
            Requirement(package)
    except ValueError as error:
        raise RefusedError(
            f"{shown} has a mistake: {' '.join(str(error).replace('^', '').replace('~~', '').split())}"
        ) from None
    return packages, python
