"""Moving packs from a fetcher's disk to shared storage. An outcome waits for its body's upload."""

import asyncio
import time
from pathlib import Path

from anyio import to_thread

from crawler.errors import StorageDownError
from crawler.model.visit import OutcomeBatch
from crawler.store.bodies import pack_storage
from crawler.store.bodies.packs import PackWriter
from crawler.store.db.disk import disk_errors

# A batch leaves when it is this large or this old, or when the fetcher has been idle this long.
_BATCH_BYTES, _BATCH_AGE, _IDLE = 64 << 20, 5.0, 0.25
_MOST_WAITING = 4 * _BATCH_BYTES
_RETRY_GAP = 2.0


class Uploads:
    def __init__(self, url: str, folder: Path, packs: PackWriter) -> None:
        self._url = url
        self._folder = folder
        self._packs = packs
        self._filling = OutcomeBatch()
        self._leaving: OutcomeBatch | None = None
        self._upload: asyncio.Task[str | None] | None = None
        self._opened = self._next_try = 0.0
        self._storage_error: str | None = None
        self._batch_of: dict[str | None, OutcomeBatch] = {}
        self._bytes = 0

    @property
    def is_blocked(self) -> bool:
        return self._storage_error is not None or self._bytes >= _MOST_WAITING

    def holds(self, sha256: str) -> bool:
        return sha256 in self._batch_of

    async def pass_on(self, new: OutcomeBatch, *, idle_for: float, flush: bool) -> OutcomeBatch:
        """Take in a batch, and give back all that is ready to be committed."""
        ready = self._take_in(new)
        await self._advance(ready, idle_for=idle_for, flush=flush)
        if flush and self._storage_error is None:
            await self._advance(ready, idle_for=idle_for, flush=True)
        ready.more, ready.storage_error = bool(self._batch_of), self._storage_error
        return ready

    def _take_in(self, new: OutcomeBatch) -> OutcomeBatch:
        if not self._filling.bodies:
            self._opened = time.monotonic()
        self._filling.bodies += new.bodies
        self._batch_of |= {location.sha256: self._filling for location in new.bodies}
        self._bytes += sum(location.length for location in new.bodies)
        ready = OutcomeBatch()
        for url_id, outcome in new.outcomes:
            batch = self._batch_of.get(outcome.sha256, ready)
            batch.outcomes.append((url_id, outcome))
            if url_id in new.contents:
                batch.contents[url_id] = new.contents[url_id]
            if url_id in new.notices:
                batch.notices[url_id] = new.notices[url_id]
        return ready

    async def _advance(self, ready: OutcomeBatch, *, idle_for: float, flush: bool) -> None:
        now = time.monotonic()
        is_time = (
            self._bytes >= _BATCH_BYTES or now - self._opened >= _BATCH_AGE or idle_for >= _IDLE
        )
        if self._leaving is None and self._filling.bodies and (flush or is_time):
            self._packs.close()
            self._leaving, self._filling = self._filling, OutcomeBatch()
        batch = self._leaving
        if batch is None:
            return
        if self._upload is None and (flush or now >= self._next_try):
            names = {location.pack for location in batch.bodies}
            self._upload = asyncio.create_task(
                to_thread.run_sync(self._put, names, abandon_on_cancel=True)
            )
        if self._upload is None or not (flush or self._upload.done()):
            return
        self._storage_error, self._upload = await self._upload, None
        if self._storage_error is not None:
            self._next_try = time.monotonic() + _RETRY_GAP
            return
        self._leaving = None
        for location in batch.bodies:
            del self._batch_of[location.sha256]
            self._bytes -= location.length
            location.pack = f"{self._url}/{location.pack}"
        ready.add(batch)

    def _put(self, names: set[str]) -> str | None:
        """Returns what went wrong, if the storage is down."""
        with disk_errors("upload a pack"):
            try:
                for name in names:
                    pack_storage.storage_at(self._url).put(name, self._folder / name)
            except StorageDownError as error:
                return str(error)
            for name in names:
                (self._folder / name).unlink()
        return None

    def close(self) -> None:
        if self._upload is not None:
            self._upload.cancel()
