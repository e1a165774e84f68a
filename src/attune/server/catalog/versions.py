"""Looks up and stores pack versions, with caches. Nothing here checks rights: the catalog's verbs do that."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from attune.common.background import threads
from attune.common.errors import NotFoundError, shorten
from attune.common.lru import LruCache
from attune.model.packs.action import Action, PackVersion, PackWithActions
from attune.packs import archive
from attune.packs.archive import Files
from attune.packs.built_in import CORE, built_in_pack
from attune.packs.reader import ArchivedPack
from attune.server.catalog import snapshots, store
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx

_CACHE_SIZE = 1024


_remembered_digests = ContextVar[dict[tuple[int, str], str] | None]("remembered_digests", default=None)


@contextmanager
def remembering_installed_versions() -> Iterator[None]:
    """Lets this task ask the database only once for each pack's installed version, during a short batch of work."""
    token = _remembered_digests.set({})
    try:
        yield
    finally:
        _remembered_digests.reset(token)


class PackVersions:
    """The stored versions of packs, and which of them are installed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Actions are cached one by one, so that a pack with thousands costs no more to run from than a small one.
        self._actions = LruCache[tuple[int, str, str], tuple[PackVersion, Action]](_CACHE_SIZE)
        # The IDs of the environments that are known to have the built-in pack, which is never pruned.
        self._with_built_in: set[int] = set()

    async def installed_refs(self, environment_id: int) -> list[str]:
        """Returns the refs of the installed packs and of the built-in one, sorted."""
        return sorted({CORE, *await self._database.read(store.installed, environment_id)})

    async def installed_digest(self, environment_id: int, ref: str) -> str | None:
        """Returns the digest of a pack's installed version. The built-in pack is stored when it is first asked for."""
        remembered = _remembered_digests.get()
        if remembered and (environment_id, ref) in remembered:
            return remembered[environment_id, ref]
        digest = await self._database.read_one_statement(store.installed_digest, environment_id, ref)
        if digest is None and ref == CORE:
            digest = await self.built_in_digest(environment_id)
        if digest and remembered is not None:
            remembered[environment_id, ref] = digest
        return digest

    async def built_in_digest(self, environment_id: int) -> str:
        """Returns the digest of the built-in pack, whether or not another has taken its place."""
        if environment_id not in self._with_built_in:
            await self._add(environment_id, built_in_pack(), is_snapshot=False)
            self._with_built_in.add(environment_id)
        return built_in_pack().version.digest

    async def get(self, environment_id: int, digest: str) -> PackVersion:
        if version := await self._database.read(store.version, environment_id, digest):
            return version
        raise not_stored(digest)

    async def require_stored(self, environment_id: int, digest: str) -> None:
        """Raises if there is no such version. Unlike `get`, it takes no longer for a large pack."""
        if not await self._database.read_one_statement(store.has_version, environment_id, digest):
            raise not_stored(digest)

    async def action(self, environment_id: int, digest: str, ref: str) -> tuple[PackVersion, Action] | None:
        """Returns an action with its version, or None if the version lacks it. Raises if there is no such version."""
        key = environment_id, digest, ref
        if cached := self._actions.get(key):
            return cached
        version = await self.get(environment_id, digest)
        actions = await self._database.read(store.actions, environment_id, digest, ref)
        if not actions:
            return None
        self._actions.put(key, (version, actions[ref]))
        return version, actions[ref]

    async def files(self, environment_id: int, digest: str) -> Files:
        data = await self._database.read(store.archive, environment_id, digest)
        return await threads.compute(archive.open_files, data)

    async def add(self, environment_id: int, pack: ArchivedPack) -> None:
        """Stores a snapshot: a version that is not installed, and is kept for a day even if nothing runs it."""
        await self._add(environment_id, pack, is_snapshot=True)

    async def _add(self, environment_id: int, pack: ArchivedPack, is_snapshot: bool) -> None:
        """Writes nothing if the version is stored already, unless this release reads its files differently."""
        if not await self._database.read(_is_stored_as_read, environment_id, pack.version, is_snapshot):
            await self._database.write(_add_without_installing, environment_id, pack, is_snapshot)
            self.forget_actions()

    def forget_actions(self) -> None:
        """Empties the cache of actions. A version that is stored again may get new definitions under its old digest."""
        self._actions.clear()


def not_stored(digest: str) -> NotFoundError:
    return NotFoundError(f"There is no pack version {shorten(digest)}. If it was pruned, send it again.")


def _add_without_installing(tx: WriteTx, environment_id: int, pack: ArchivedPack, is_snapshot: bool) -> None:
    tx.lock_exclusive()
    version = pack.version
    stored = store.version(tx, environment_id, version.digest)
    if stored and stored.pack.has_only_actions:
        # It may be the installed version, whose rules and sensors only an install stores.
        version = replace(version, pack=replace(version.pack, has_only_actions=True))
    store.add_version(tx, environment_id, version, pack.archive)
    if is_snapshot:
        snapshots.note_sent(tx, environment_id, version.digest)


def _is_stored_as_read(tx: ReadTx, environment_id: int, version: PackWithActions, is_snapshot: bool) -> bool:
    if is_snapshot and not snapshots.was_just_sent(tx, environment_id, version.digest):
        return False
    stored = store.version(tx, environment_id, version.digest)
    if stored is None or stored.pack != version.pack:
        return False
    return store.actions(tx, environment_id, version.digest) == version.actions
