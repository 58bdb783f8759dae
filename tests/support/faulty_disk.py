"""The command line on a disk that fails: `python -m tests.support.faulty_disk STEP N HOW ARGS...`.

The Nth time that a commit reaches STEP, the call fails (HOW is `error`) or the power goes (`cut`).
A power cut undoes every write that was not synced, removes the packs whose folder was not synced,
and kills the process. A failed sync loses its bytes too, as it does on Linux.
"""

import errno
import os
import signal
import sys
import threading
from pathlib import Path

import apsw

from crawler.cli.main import main

STEPS = ("pack-write", "pack-sync", "folder-sync", "log-write", "log-sync", "db-write", "db-sync")
MARK = "struck"  # a file of this name shows that the step was reached

_fsync, _writev = os.fsync, os.writev


class Disk:
    def __init__(self, store, step, count, how):
        self.lock = threading.RLock()
        self.undo = {}  # SQLite's file: what each unsynced write replaced
        self._store, self._step, self._left, self._how = store, step, count, how
        self._synced = {path: path.stat().st_size for path in self._packs()}
        self._named = set(self._synced)

    def _packs(self):
        return list(self._store.glob("packs/*.pack"))

    def fails_at(self, step):
        self._left -= step == self._step
        if step != self._step or self._left:
            return False
        Path(MARK).touch()
        if self._how == "cut":
            self._lose_power()
        return True

    def _lose_power(self):
        for path in self._packs():
            os.truncate(path, self._synced.get(path, 0))
            if path not in self._named:
                path.unlink()
        for path in self._store.glob("spool/*.part"):
            os.truncate(path, path.stat().st_size // 2)
        for path in self.undo:
            self.roll_back(path)
        os.kill(os.getpid(), signal.SIGKILL)

    def roll_back(self, path):
        descriptor = os.open(path, os.O_WRONLY)  # left open: closing would drop SQLite's locks
        while self.undo[path]:
            offset, before, size = self.undo[path].pop()
            os.pwrite(descriptor, before, offset)
            os.ftruncate(descriptor, size)

    def writev(self, descriptor, buffers):
        with self.lock:
            if self.fails_at("pack-write"):
                os.write(descriptor, buffers[0][:20])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return _writev(descriptor, buffers)

    def fsync(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        with self.lock:
            is_pack, is_folder = path.suffix == ".pack", path.name == "packs"
            if (is_pack or is_folder) and self.fails_at("pack-sync" if is_pack else "folder-sync"):
                if is_pack:
                    os.truncate(path, self._synced.get(path, 0))
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            _fsync(descriptor)
            if is_pack:
                self._synced[path] = path.stat().st_size
            elif is_folder:
                self._named = set(self._packs())


class Sqlite(apsw.VFS):
    def __init__(self, disk):
        super().__init__("faulty", "", makedefault=True)
        self._disk = disk

    def xOpen(self, name, flags):  # noqa: N802
        if flags[0] & (apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_WAL):
            return File(self._disk, name, flags)
        return apsw.VFSFile("unix", name, flags)

    def xDelete(self, name, sync):  # noqa: N802
        self._disk.undo.pop(name, None)
        super().xDelete(name, sync)


class File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        self._disk, self._kind = disk, "log" if flags[0] & apsw.SQLITE_OPEN_WAL else "db"
        self._path = name if isinstance(name, str) else name.filename()
        super().__init__("unix", name, flags)

    def xWrite(self, data, offset):  # noqa: N802
        with self._disk.lock:
            if self._disk.fails_at(f"{self._kind}-write"):
                super().xWrite(bytes(data)[: len(data) // 2], offset)
                raise apsw.FullError
            size = self.xFileSize()
            before = self.xRead(min(len(data), size - offset), offset) if offset < size else b""
            self._disk.undo.setdefault(self._path, []).append((offset, before, size))
            super().xWrite(data, offset)

    def xSync(self, flags):  # noqa: N802
        with self._disk.lock:
            self._disk.undo.setdefault(self._path, [])
            if self._disk.fails_at(f"{self._kind}-sync"):
                self._disk.roll_back(self._path)
                raise apsw.IOError
            super().xSync(flags)
            self._disk.undo[self._path].clear()


if __name__ == "__main__":
    step, count, how, *arguments = sys.argv[1:]
    disk = Disk(Path("store").resolve(), step, int(count), how)
    os.fsync, os.writev, file_system = disk.fsync, disk.writev, Sqlite(disk)
    sys.unraisablehook = lambda report: None  # apsw reports each error that is injected
    sys.exit(main(arguments))
