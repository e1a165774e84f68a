"""Finds what a pack, or one script, needs installed."""

import json
import posixpath
import re
import tomllib
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from attune.model.action import Dependencies
from attune.model.errors import RefusedError
from attune.packs.archive import Files, PackFile
from attune.packs.contents import Contents

REQUIREMENTS = "requirements.txt"
_PYPROJECT = "pyproject.toml"
_PACKAGE = "package.json"
_NPM_FILES = (_PACKAGE, "package-lock.json", "npm-shrinkwrap.json", ".npmrc")
_INCLUDED = re.compile(r"(-[rc]|--requirement|--constraint)[ =]*(\S+)")
# Any other line may name a path, which makes the environment depend on more of the pack than its lists.
_PLAIN = re.compile(
    r"(--(hash|(extra-)?index-url|requirement|constraint|trusted-host|no-|only-|pre|require-)|-[irc]).*"
    r"|(-e +)?([\w.\[\], -]+@ *)?(git\+\w+|https?)://.*"
    r"|(?!\S+\.(whl|gz|zip|bz2)\b)\w[\w.-]* *(\[.*\])? *([(<>=!~;\\].*|--hash.*)?"
)
_OWN_INDEX = re.compile(r"(-i|--index-url)\b")
_INSTALL_SCRIPTS = {"preinstall", "install", "postinstall", "prepare"}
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
        return (self._from_header(source, shown) if runner == "python" else None) or self.python

    def lending(self, lent: Sequence[str], with_its_own: bool) -> Dependencies:
        own = (self.python if with_its_own else None) or self._made("uv", [])
        return own | {"key": _key([own["key"], *lent]), "lent": list(lent)}

    @cached_property
    def python(self) -> Dependencies | None:
        if REQUIREMENTS not in self._files:
            return self._from_pyproject() if _PYPROJECT in self._files else None
        paths, lines = [REQUIREMENTS], []
        for path in paths:
            lines += (own := _lines(self._text(path)))
            for name in [found[2] for found in map(_INCLUDED.match, own) if found and "://" not in found[2]]:
                if (inner := posixpath.normpath(posixpath.join(posixpath.dirname(path), name))) not in self._files:
                    raise RefusedError(f"{self._contents.shown(path)} names {name}, which is not in the pack.")
                paths += [inner] * (inner not in paths)
        if not lines:
            return None
        made = self._made("uv", lines, REQUIREMENTS, local=not all(map(_PLAIN.fullmatch, lines)))
        return made | {"names_its_index": any(map(_OWN_INDEX.match, lines))}

    @cached_property
    def npm(self) -> Dependencies | None:
        if _PACKAGE not in self._files or any(name.startswith("node_modules/") for name in self._files):
            return None
        try:
            package = json.loads(self._text(_PACKAGE))
        except ValueError as error:
            raise RefusedError(f"{self._contents.shown(_PACKAGE)} is not valid JSON: {error}.") from None
        if not isinstance(package, dict) or not any(
            map(package.get, ("dependencies", "optionalDependencies", "workspaces"))
        ):
            return None
        deciding = [package.get(key) for key in ("dependencies", "optionalDependencies", "overrides")]
        names_a_path = "workspaces" in package or re.search(r'"(file:|link:|\.\.?/)', json.dumps(deciding))
        local = bool(names_a_path or _INSTALL_SCRIPTS & _table(package, "scripts").keys())
        return self._made("npm", [*deciding, *(self._text(name) for name in _NPM_FILES[1:])], _PACKAGE, local=local)

    def _from_pyproject(self) -> Dependencies | None:
        document = _toml(self._text(_PYPROJECT), shown := self._contents.shown(_PYPROJECT))
        project, tool = _table(document, "project"), _table(document, "tool")
        packages, python = _wishes(project, shown)
        # Only its build backend can say what those are.
        computed = "dependencies" in str(project.get("dynamic")) or "dependencies" in _table(tool, "poetry")
        if not packages and not computed:
            return None
        own = _table(tool, "uv")
        local = computed or "sources" in own or not all(map(_PLAIN.fullmatch, packages))
        made = self._made("uv", [packages, python, own], _PYPROJECT, local) | {"python": python}
        made["names_its_index"] = "index-url" in str(own) or "'default': True" in str(own.get("index"))
        # uv would insist on a version, which a pack that is no package has no need of.
        return made if computed or "sources" in own else made | {"listed_in": None, "packages": packages}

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
        return {
            "installer": installer,
            "key": key,
            "listed_in": listed_in,
            "packages": [],
            "lent": [],
            "python": None,
            "names_its_index": False,
        }

    def _text(self, path: str) -> str:
        return _decoded(self._files[path].data) if path in self._files else ""


def in_the_place_of_its_own(path: Path) -> Files:
    """A user's list, with those that it names, as files for a pack."""
    places, files = [path], {}
    for number, each in enumerate(places):
        lines = _lines(_decoded(each.read_bytes()))
        for at, found in enumerate(map(_INCLUDED.match, lines)):
            if found and "://" not in found[2]:
                if (inner := (each.parent / found[2]).resolve()) not in places:
                    places.append(inner)
                lines[at] = f"{found[1]} .requirements-{places.index(inner)}.txt"
        files[f".requirements-{number}.txt" if number else REQUIREMENTS] = PackFile("\n".join([*lines, ""]).encode())
    return files


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def _lines(text: str) -> list[str]:
    """Of a requirements file, without comments."""
    return [bare for line in text.splitlines() if (bare := re.sub(r"(^|\s)#.*", "", line).strip())]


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
