"""Packs and their actions."""

import asyncio
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from attune import packs
from attune.model import jsontext
from attune.model.action import Action, PackVersion
from attune.model.caller import Caller
from attune.model.errors import NotFoundError, RefusedError, nearest, shorten
from attune.model.limits import Limits
from attune.model.secret_fields import as_shown
from attune.packs import archive, folder
from attune.packs.reader import read_pack
from attune.service.configs import Configs
from attune.store import packs as stored
from attune.store.database import Database

CORE = "core"
_MOST_CACHED_VERSIONS = 256


@cache
def _core() -> tuple[PackVersion, bytes]:
    return read_pack(folder.gather(Path(packs.__file__).with_name(CORE), Limits()), CORE, Limits())


class Catalog:
    def __init__(self, database: Database, configs: Configs, limits: Limits) -> None:
        self._database = database
        self._configs = configs
        self._limits = limits
        self._versions: dict[tuple[int, str], PackVersion] = {}

    async def install(self, caller: Caller, data: bytes, origin: str) -> dict[str, Any]:
        version, normalised = await self._read(data, origin, manifest_required=True)

        def install(connection: Connection) -> bool:
            stored.install(connection, caller.environment.id, version, normalised)
            return self._configs.seal_new_secrets(connection, caller.environment.id, version.pack)

        if await self._database.write(install):
            await self._database.erase_old_pages()
        self._remember(caller, version)
        described = await self.pack(caller, version.pack.ref)
        if problem := await self.config_problem(caller, version):
            described["warnings"].append(problem)
        return described

    async def snapshot(self, caller: Caller, data: bytes, origin: str) -> dict[str, Any]:
        """Stores a version that can be run by its digest, and installs nothing."""
        version, normalised = await self._read(data, origin, manifest_required=False)
        await self._store(caller, version, normalised)
        return _describe_pack(version, None) | {
            "actions": [describe_action(version, each) for each in version.actions.values()]
        }

    async def remove(self, caller: Caller, ref: str) -> dict[str, Any]:
        described = await self.pack(caller, ref)
        if described["built_in"]:
            raise RefusedError("The pack 'core' is built in. Install a pack of that name to take its place.", 409)
        await self._database.write(stored.remove, caller.environment.id, ref)
        return described

    async def packs(self, caller: Caller) -> list[dict[str, Any]]:
        return [_describe_pack(version, when) for version, when in await self._current_versions(caller)]

    async def pack(self, caller: Caller, ref: str) -> dict[str, Any]:
        version = await self.current(caller, ref)
        installed = await self._database.read(stored.installed, caller.environment.id)
        return _describe_pack(version, installed[ref][1] if ref in installed else None)

    async def config(self, caller: Caller, ref: str) -> dict[str, Any]:
        pack = (await self.current(caller, ref)).pack
        return await self._database.read(self._configs.shown, caller.environment.id, pack)

    async def set_config(self, caller: Caller, ref: str, values: dict[str, Any]) -> dict[str, Any]:
        pack = (await self.current(caller, ref)).pack
        jsontext.refuse_lone_surrogates(values, "config")
        return await self._database.write(self._configs.replace, caller.environment.id, pack, values)

    async def config_problem(self, caller: Caller, version: PackVersion) -> str | None:
        if not version.pack.config:
            return None
        return await self._database.read(self._configs.problem, caller.environment.id, version.pack)

    async def actions(self, caller: Caller, pack: str | None = None) -> list[dict[str, Any]]:
        versions = [(await self.current(caller, pack), None)] if pack else await self._current_versions(caller)
        return [describe_action(version, each) for version, _ in versions for each in version.actions.values()]

    async def find(self, caller: Caller, ref: str, digest: str | None = None) -> tuple[PackVersion, Action]:
        """In the installed pack, or in the version with that digest."""
        version = await (self._version(caller, digest) if digest else self._installed(caller, ref.partition(".")[0]))
        if version and ref in version.actions:
            return version, version.actions[ref]
        known = list(version.actions) if version and digest else [each["ref"] for each in await self.actions(caller)]
        # A name without its pack is far from every ref, letter for letter.
        by_name = [each for each in known if each.partition(".")[2] == ref]
        hint = nearest(by_name[0] if by_name else ref, known) or " `attune action list` shows them."
        raise NotFoundError(f"There is no action {shorten(ref)!r}.{hint}")

    async def current(self, caller: Caller, ref: str) -> PackVersion:
        if version := await self._installed(caller, ref):
            return version
        known = {CORE, *await self._database.read(stored.installed, caller.environment.id)}
        raise NotFoundError(f"There is no pack {shorten(ref)!r}.{nearest(ref, known)}")

    async def _installed(self, caller: Caller, ref: str) -> PackVersion | None:
        if digest := await self._database.read(stored.installed_digest, caller.environment.id, ref):
            return await self._version(caller, digest)
        return await self._store(caller, *_core()) if ref == CORE else None

    async def _current_versions(self, caller: Caller) -> list[tuple[PackVersion, str | None]]:
        installed = await self._database.read(stored.installed, caller.environment.id)
        versions: dict[str, tuple[PackVersion, str | None]] = {CORE: (_core()[0], None)}
        for ref, (digest, when) in installed.items():
            versions[ref] = await self._version(caller, digest), when
        return [versions[ref] for ref in sorted(versions)]

    async def _version(self, caller: Caller, digest: str) -> PackVersion:
        if version := self._versions.get((caller.environment.id, digest)):
            return version
        if version := await self._database.read(stored.version, caller.environment.id, digest):
            return self._remember(caller, version)
        raise NotFoundError(f"There is no pack version {shorten(digest)}.")

    async def _store(self, caller: Caller, version: PackVersion, data: bytes) -> PackVersion:
        known = self._versions.get((caller.environment.id, version.digest))
        if known is not version:
            if version != (known or await self._database.read(stored.version, caller.environment.id, version.digest)):
                await self._database.write(stored.add_version, caller.environment.id, version, data)
            self._remember(caller, version)
        return version

    def _remember(self, caller: Caller, version: PackVersion) -> PackVersion:
        if len(self._versions) >= _MOST_CACHED_VERSIONS:
            del self._versions[next(iter(self._versions))]
        self._versions[caller.environment.id, version.digest] = version
        return version

    async def _read(self, data: bytes, origin: str, manifest_required: bool) -> tuple[PackVersion, bytes]:
        def read() -> tuple[PackVersion, bytes]:
            files = archive.open_files(data, self._limits)
            if manifest_required and not files.keys() & set(folder.MANIFESTS):
                raise RefusedError("The archive has no pack.yaml at its top.")
            return read_pack(files, origin, self._limits)

        return await asyncio.to_thread(read)


def describe_action(version: PackVersion, action: Action) -> dict[str, Any]:
    shown = {"parameters": as_shown(action.parameters), "pack_digest": version.digest}
    return {"ref": action.ref, **asdict(action), **shown}


def _describe_pack(version: PackVersion, installed: str | None) -> dict[str, Any]:
    pack = version.pack
    return {
        "ref": pack.ref,
        "version": pack.version,
        "description": pack.description,
        "digest": version.digest,
        "installed": installed,
        "built_in": pack.ref == CORE and version.digest == _core()[0].digest and not installed,
        "config_schema": as_shown(pack.config),
        "actions": list(version.actions),
        "warnings": pack.problems + pack.warnings,
    }
