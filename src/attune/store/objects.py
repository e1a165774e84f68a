"""`artifacts.store`: a folder or an S3 bucket, with each segment as `actions/{uuid}/{name}/{offset}`. It all blocks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from attune.guest.removal import remove_tree
from attune.model.errors import RefusedError, StorageError, UnreachableError, nearest, shorten

_LONGEST_STEP = 200
_S3_OPTIONS = ("endpoint", "region")


class Objects(Protocol):
    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str) -> bytes | None:
        """None if it is not there."""

    def remove_all(self, prefix: str) -> None: ...


def prefix_of(uuid: str) -> str:
    return f"actions/{uuid}"


def key_of(uuid: str, name: str, offset: int) -> str:
    """A name stays one step, whatever it holds."""
    step = quote(name, safe="").replace("%", "=")
    if len(step) > _LONGEST_STEP or not step.strip("."):
        step = f"={sha256(name.encode()).hexdigest()}"
    return f"{prefix_of(uuid)}/{step}/{offset:012}"


def open_store(url: str | None) -> Objects | None:
    if url is None:
        return None
    return _Folder(Path(unquote(urlsplit(url).path))) if url.startswith("file:") else _Bucket(url)


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, key: str, data: bytes) -> None:
        """It is on the disk before the database says so."""
        with self._explaining():
            path = self._root / key
            new = [folder for folder in path.parents if not folder.exists()]
            for folder in reversed(new):
                folder.mkdir(0o700, exist_ok=True)
            with (partial := path.with_suffix(f".{os.urandom(4).hex()}")).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file)
            partial.rename(path)
            for folder in path.parents[: len(new) + 1]:
                os.fsync(descriptor := os.open(folder, os.O_RDONLY))
                os.close(descriptor)

    def get(self, key: str) -> bytes | None:
        with self._explaining():
            return path.read_bytes() if (path := self._root / key).exists() else None

    def remove_all(self, prefix: str) -> None:
        if not remove_tree(self._root / prefix):
            raise StorageError(f"{self._root / prefix}, in artifacts.store, could not be deleted.")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"artifacts.store, {self._root}, failed: {error.strerror}.") from None


class _Bucket:
    def __init__(self, url: str) -> None:
        try:
            from obstore import exceptions, store
        except ImportError:
            raise RefusedError("An s3:// artifacts.store needs the extra `s3`: pip install '.[s3]'.") from None
        parts = urlsplit(url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        for name in options.keys() - set(_S3_OPTIONS):
            raise RefusedError(f"artifacts.store has no option {shorten(name)!r}.{nearest(name, _S3_OPTIONS)}")
        if "@" in parts.netloc:
            raise RefusedError("artifacts.store takes its login from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        self._name = f"s3://{parts.netloc}{parts.path}"
        self._errors = exceptions
        self._store = store.S3Store(
            parts.netloc,
            prefix=unquote(parts.path).strip("/") or None,
            client_options={"allow_http": True},
            # Whoever delivers tries again by itself, and a reader should hear soon.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            **options,
        )

    def put(self, key: str, data: bytes) -> None:
        with self._explaining():
            self._store.put(key, data, use_multipart=False)

    def get(self, key: str) -> bytes | None:
        with self._explaining():
            try:
                return bytes(self._store.get(key).bytes())
            except FileNotFoundError:
                return None

    def remove_all(self, prefix: str) -> None:
        with self._explaining():
            for batch in self._store.list(prefix, chunk_size=1000):
                self._store.delete([each["path"] for each in batch])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.BaseError, OSError) as error:
            said = shorten(" ".join(str(error).partition("\n\nDebug source")[0].split()), 400)
            # What it answered with a status in the 400s would be answered again.
            may_pass = isinstance(error, self._errors.GenericError) and "status code: 4" not in said
            raise (UnreachableError if may_pass else StorageError)(
                f"artifacts.store, {self._name}, failed: {said}"
            ) from None
