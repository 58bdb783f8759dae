"""Where packs lie: the store's own folder, a shared folder, or S3-compatible storage.

A pack outside the store is named by its whole URL, so reading it needs no setting.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

from crawler import extras
from crawler.errors import StorageDownError, UsageError
from crawler.store.db.disk import sync_file, sync_folder

_CHUNK = 1 << 20
_RANGE = 16 << 20
# An upload in parts that a kill or an outage cuts off leaves hidden parts, which are paid for. So a
# pack goes in one request if memory allows. A batch of the usual size is half as large.
_ONE_REQUEST = 128 << 20
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")  # the first counts


class StoredPack(NamedTuple):
    name: str
    modified: float


class PackStorage(Protocol):
    """Raises FileNotFoundError for a pack that is surely gone, and StorageDownError in doubt."""

    def put(self, name: str, file: Path) -> None: ...

    def read(self, name: str, offset: int, length: int) -> Iterator[bytes]: ...

    def delete(self, name: str) -> None: ...

    def list(self) -> Iterator[StoredPack]: ...


class Folder:
    def __init__(self, path: Path, *, is_shared: bool) -> None:
        self._path = path
        self._is_shared = is_shared

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A shared folder that is not mounted looks just like one whose packs are all gone.
            if not self._is_shared or (
                isinstance(error, FileNotFoundError) and self._path.is_dir()
            ):
                raise
            raise StorageDownError(f"can't use {self._path}: {error.strerror}") from error

    def put(self, name: str, file: Path) -> None:
        with self._errors():
            shutil.copyfile(file, self._path / name)
            with (self._path / name).open("rb") as copy:
                sync_file(copy.fileno())
            sync_folder(self._path)

    def read(self, name: str, offset: int, length: int) -> Iterator[bytes]:
        with self._errors(), open(f"{self._path}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slow)
            while length and (chunk := os.pread(file.fileno(), min(length, _CHUNK), offset)):
                offset, length = offset + len(chunk), length - len(chunk)
                yield chunk

    def delete(self, name: str) -> None:
        with self._errors():
            (self._path / name).unlink(missing_ok=True)

    def list(self) -> Iterator[StoredPack]:
        with self._errors():
            for path in self._path.iterdir():
                yield StoredPack(path.name, path.stat().st_mtime)


class Bucket:
    """Credentials, region and endpoint come from the AWS_* variables, and are kept nowhere."""

    def __init__(self, url: str) -> None:
        obstore = extras.require("obstore", "s3", "Keeping packs in object storage")
        self._url = url
        self._failures = obstore.exceptions
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        with self._errors():
            # The timeout is for a whole request, so a large upload needs a longer one.
            self._store, self._store_for_large = (
                obstore.store.from_url(
                    url,
                    client_options={"allow_http": endpoint.startswith("http:"), "timeout": timeout},
                    retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
                )
                for timeout in ("60s", "400s")
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        failures = self._failures
        try:
            yield
        except (failures.BaseError, OSError) as error:
            message = " ".join(str(error).partition("Debug source")[0].split())[:300]
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
                raise FileNotFoundError(2, "no such object") from error
            is_refusal = isinstance(
                error,
                FileNotFoundError | failures.PermissionDeniedError | failures.UnauthenticatedError,
            )
            raise StorageDownError(
                f"can't use {self._url}: {message}", refused=is_refusal
            ) from None

    def put(self, name: str, file: Path) -> None:
        size = file.stat().st_size
        store = self._store_for_large if _RANGE < size <= _ONE_REQUEST else self._store
        with self._errors():
            store.put(name, file, use_multipart=size > _ONE_REQUEST, max_concurrency=4)

    def read(self, name: str, offset: int, length: int) -> Iterator[bytes]:
        for start in range(offset, offset + length, _RANGE):
            with self._errors():
                end = min(start + _RANGE, offset + length)
                try:
                    chunk = bytes(self._store.get_range(name, start=start, end=end))
                except self._failures.GenericError as error:
                    if "416 Range Not Satisfiable" in str(error):
                        return  # the pack ends before `start`, which is damage and no outage
                    raise
            yield chunk

    def delete(self, name: str) -> None:
        with self._errors():
            self._store.delete(name)

    def list(self) -> Iterator[StoredPack]:
        with self._errors():
            for page in self._store.list():
                for item in page:
                    yield StoredPack(item["path"], item["last_modified"].timestamp())


def is_outside(pack: str) -> bool:
    return "://" in pack


@lru_cache(16)
def storage_at(url: str) -> PackStorage:
    if url.startswith("file://"):
        return Folder(Path(url.removeprefix("file://")), is_shared=True)
    return Bucket(url)


@lru_cache(64)
def find(own_folder: Path, pack: str) -> tuple[PackStorage, str]:
    """The storage that holds a pack, and the pack's name there."""
    if not is_outside(pack):
        return Folder(own_folder, is_shared=False), pack
    url, _, name = pack.rpartition("/")
    return storage_at(url), name


def read(own_folder: Path, pack: str, offset: int, length: int) -> Iterator[bytes]:
    storage, name = find(own_folder, pack)
    return storage.read(name, offset, length)


def prepare(place: str, store_id: str, sample: Path) -> str:
    """The URL of one store's folder at `place`, once it is known not to refuse a file like `sample`."""
    url = f"{place if is_outside(place) else f'file://{place}'}/{store_id}"
    try:
        if not is_outside(place):
            (Path(place) / store_id).mkdir(parents=True, exist_ok=True)
        storage_at(url).put("probe", sample)
        storage_at(url).delete("probe")
    except OSError as error:
        raise UsageError(f"can't use cluster.packs {place}: {error.strerror}") from None
    except StorageDownError as error:
        if error.refused:  # otherwise it may come back, and the job waits for it
            raise UsageError(f"cluster.packs: {error}") from None
    return url
