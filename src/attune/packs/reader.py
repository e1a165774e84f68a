"""Reads a pack's files into the version that is stored."""

import codecs
import posixpath
import re
from dataclasses import replace

from attune.model import yamltext
from attune.model.action import PACK_REF, Action, Pack, PackVersion
from attune.model.errors import RefusedError
from attune.model.limits import Limits
from attune.model.scalars import typed
from attune.model.schema import Checker, closed, without_nulls
from attune.model.secret_fields import secret_defaults
from attune.packs import archive
from attune.packs.actions import ActionReader, runner_for
from attune.packs.archive import Files, PackFile
from attune.packs.folder import MANIFESTS
from attune.packs.parameters import read_schema

SCRIPT_PACK = "script"

_TEXT = {"type": "string"}
_KEYS = closed(
    {"ref": _TEXT, "version": _TEXT, "description": _TEXT, "config": {}, "preload": {"type": "array", "items": _TEXT}},
    required=["ref"],
)
_DEPENDENCY_LISTS = ("requirements.txt", "pyproject.toml", "package.json")


def read_pack(files: Files, origin: str, limits: Limits) -> tuple[PackVersion, bytes]:
    """Also gives the archive to store. Messages show paths below `origin`. With no manifest, they are scripts."""
    files = {name: _runnable(name, file) for name, file in files.items()}
    manifest = next((name for name in MANIFESTS if name in files), None)
    scripts = [name for name in files if "/" not in name]
    if manifest is None and not scripts:
        raise RefusedError(f"{origin or 'The pack'} has no pack.yaml.")
    pack = _read_manifest(files, manifest, origin, limits) if manifest else Pack(ref=SCRIPT_PACK)
    reader = ActionReader(pack.ref, files, origin, limits)
    actions = _read_actions(reader, files) if manifest else [reader.from_script(name) for name in scripts]
    warnings = [f"{action.ref} cannot be run: {action.unavailable}." for action in actions if action.unavailable]
    schemas = {f"The config of {pack.ref}": pack.config} | {action.ref: action.parameters for action in actions}
    warnings += [
        f"{owner} has a secret with a default, which is stored in the clear with the pack's files."
        for owner, schema in schemas.items()
        if secret_defaults(schema)
    ]
    warnings += [
        f"What {reader.shown(name)} lists is not installed for you; put it in lib/ or node_modules/."
        for name in _DEPENDENCY_LISTS
        if manifest and _lists_dependencies(name, files)
    ]
    data = archive.build(files)
    pack = replace(pack, problems=reader.problems, warnings=warnings)
    by_ref = {action.ref: action for action in sorted(actions, key=lambda action: action.ref)}
    return PackVersion(archive.digest_of(data), pack, by_ref), data


def _runnable(name: str, file: PackFile) -> PackFile:
    """Python and Node read a file as Windows saves it. The kernel and the shells do not."""
    plain = file.data.removeprefix(codecs.BOM_UTF8)
    if (runner_for(name, plain) == "shell" or plain.startswith(b"#!")) and b"\0" not in plain:
        # A script may start its neighbour, whose execute bit Windows has not kept.
        return PackFile(plain.replace(b"\r\n" if b"\n" in plain else b"\r", b"\n"), executable=True)
    return file


def _read_manifest(files: Files, manifest: str, origin: str, limits: Limits) -> Pack:
    source = posixpath.join(origin, manifest)
    document = yamltext.load_mapping(files[manifest].data, source, limits.depth)
    config = document.pop("config", None)
    keys = without_nulls(typed(document, _KEYS), _KEYS)
    Checker(_KEYS, "key").check(keys, source)
    if not PACK_REF.fullmatch(keys["ref"]):
        raise RefusedError(f"{source}: the ref {keys['ref']!r} may hold only letters, digits, `_` and `-`.")
    return Pack(
        ref=keys["ref"],
        version=keys.get("version"),
        description=keys.get("description", "").strip(),
        config={} if config is None else read_schema(config, source, "config"),
    )


def _read_actions(reader: ActionReader, files: Files) -> list[Action]:
    # What starts with `_` or `.`, or lies deeper, is a helper.
    paths = sorted(name for name in files if re.fullmatch(r"actions/[^_./][^/]*", name))
    sources: dict[str, str] = {}
    actions = []

    def add(action: Action, path: str) -> None:
        if (other := sources.setdefault(action.name, path)) != path:
            raise RefusedError(f"{reader.shown(other)} and {reader.shown(path)} are both the action {action.name!r}.")
        actions.append(action)

    for path in paths:
        if path.lower().endswith((".yaml", ".yml")):
            add(reader.from_yaml(path), path)
    declared = {action.entry_point for action in actions}
    for path in paths:
        leftover = path.endswith(("~", ".bak", ".orig", ".swp"))
        if path not in declared and not leftover and runner_for(path, files[path].data):
            add(reader.from_script(path), path)
    return actions


def _lists_dependencies(name: str, files: Files) -> bool:
    if name not in files:
        return False
    if name == "requirements.txt":
        return re.search(rb"^\s*\w", files[name].data, re.MULTILINE) is not None
    vendored = name == "package.json" and any(path.startswith("node_modules/") for path in files)
    return re.search(rb"\bdependencies\b", files[name].data) is not None and not vendored
