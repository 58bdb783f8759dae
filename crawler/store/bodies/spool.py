"""Large and unfinished bodies on disk.

A spool file is at all times a pack of one record: the part received so far. Its header is rewritten
after each block, so a later run can check what a kill or a power cut left before it resumes.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

import aiofiles
import anyio
import msgspec
from aiofiles.threadpool.binary import AsyncBufferedReader
from anyio import to_thread

from crawler.store.bodies.packs import HEADER, MAGIC, PLAIN
from crawler.store.db.disk import disk_errors, require_space

_CHUNK = 1 << 20


class Resumable(msgspec.Struct):
    """What must hold for the rest of a body to fit the part that we have."""

    place: str  # a validator means nothing at another URL
    validator: str
    total: int | None
    headers: str


class Digests:
    """The size, first bytes and hashes of a body so far."""

    def __init__(self, *, md5: bool) -> None:
        self.size = 0
        self.start = b""
        self.sha256 = hashlib.sha256()
        self.md5 = hashlib.md5(usedforsecurity=False) if md5 else None

    def update(self, data: bytes) -> None:
        if len(self.start) < 1024:
            self.start += data[:1024]
        self.size += len(data)
        self.sha256.update(data)
        if self.md5 is not None:
            self.md5.update(data)


def resumable_ids(folder: Path) -> set[int]:
    return {int(path.stem) for path in folder.glob("*.json") if path.stem.isdecimal()}


class Spool:
    def __init__(self, folder: Path, url_id: int, digests: Digests) -> None:
        self.digests = digests
        self.resumable: Resumable | None = None
        self._path = folder / f"{url_id}.part"
        self._note = folder / f"{url_id}.json"
        self._file: AsyncBufferedReader | None = None

    @classmethod
    def recover(cls, folder: Path, url_id: int, place: str, *, md5: bool) -> Self | None:
        """What an earlier attempt at `place` left, if it is whole as far as it goes. This call blocks."""
        spool = cls(folder, url_id, Digests(md5=md5))
        with suppress(OSError, msgspec.DecodeError):
            spool.resumable = msgspec.json.decode(spool._note.read_bytes(), type=Resumable)
            if spool.resumable.place != place:
                return None  # a later hop of this redirect may want it
            with spool._path.open("rb") as file:
                _, _, digest, size, _ = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size))
                while chunk := file.read(min(_CHUNK, size - spool.digests.size)):
                    spool.digests.update(chunk)
            if size and spool.digests.sha256.digest() == digest:
                return spool
        spool.remove()
        return None

    async def write(self, block: bytes) -> None:
        with disk_errors("write a large body"), anyio.CancelScope(shield=True):
            file = self._file or await self._open()
            await file.write(block)
            await file.flush()
            await to_thread.run_sync(self._account_for, file.fileno(), block)

    async def _open(self) -> AsyncBufferedReader:
        size = self.digests.size
        self._file = await (
            aiofiles.open(self._path, "r+b") if size else aiofiles.open(self._path, "w+b")
        )
        await self._file.truncate(HEADER.size + size)
        await self._file.seek(HEADER.size + size)
        if self.resumable is not None:
            async with aiofiles.open(self._note, "wb") as note:
                await note.write(msgspec.json.encode(self.resumable))
        return self._file

    def _account_for(self, descriptor: int, block: bytes) -> None:
        self.digests.update(block)
        size = self.digests.size
        os.pwrite(
            descriptor, HEADER.pack(MAGIC, PLAIN, self.digests.sha256.digest(), size, size), 0
        )
        require_space(self._path.parent, len(block))

    async def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with disk_errors("write a large body"), anyio.CancelScope(shield=True):
                await file.close()

    async def finish(self) -> Path:
        """Close the file under a name that no later attempt at the URL will touch."""
        await self.close()
        whole = self._path.with_name(f"{secrets.token_hex(8)}.whole")
        with disk_errors("write a large body"):
            self._note.unlink(missing_ok=True)
            return self._path.rename(whole)

    def remove(self) -> None:
        with suppress(OSError):  # the next start clears what is left
            self._note.unlink(missing_ok=True)
            self._path.unlink(missing_ok=True)
