"""Changes that a user asks for, and the inbox through which they reach a store that `run` holds.

A command is a file. The running process claims it by renaming it, and leaves a reply beside it.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from crawler.errors import StoreBusyError, UsageError
from crawler.store.admin import maintenance
from crawler.store.admin.garbage import RetentionRule
from crawler.store.db.disk import disk_errors
from crawler.store.db.layout import Layout
from crawler.store.query.selector import Selector
from crawler.store.write import corrections, queue, sources
from crawler.store.write.recorder import Recorder

_CLAIMED_WITHIN = 30.0


class _Command(Struct, frozen=True, tag=str.lower):
    pass


class RetryUrls(_Command, frozen=True, tag="retry"):
    request: queue.RefetchRequest


class Mark(_Command, frozen=True):
    selector: Selector
    reason: str | None


class Drop(_Command, frozen=True):
    location: str


class Repair(_Command, frozen=True):
    hashes: list[str]


class Collect(_Command, frozen=True):
    retention_rule: RetentionRule


Edit = RetryUrls | Mark | Drop | Repair
Command = Edit | Collect


class Reply(Struct):
    count: int = 0
    bytes: int = 0
    error: str | None = None


def carry_out(recorder: Recorder, command: Edit, now: float) -> Reply:
    match command:
        case RetryUrls(request):
            return Reply(queue.begin_request(recorder.db, request, now))
        case Mark(selector, reason):
            return Reply(corrections.mark(recorder, selector, reason, now))
        case Drop(location):
            return Reply(sources.drop(recorder, location, now))
        case Repair(hashes):
            return Reply(maintenance.forget_bodies(recorder.db, hashes))


def send(layout: Layout, command: Command, is_running: Callable[[], bool]) -> Reply:
    path = layout.inbox / f"{time.time_ns()}-{secrets.token_hex(4)}.order"
    reply_path, patience = path.with_suffix(".reply"), time.monotonic() + _CLAIMED_WITHIN
    with disk_errors("reach the running crawler"):
        _write(path, command)
        try:
            while not reply_path.exists():
                if not path.exists():
                    patience = time.monotonic() + _CLAIMED_WITHIN
                if (time.monotonic() > patience or not is_running()) and not reply_path.exists():
                    raise StoreBusyError(f"the process that writes {layout.root} did not answer")
                time.sleep(0.05)
            reply = msgspec.json.decode(reply_path.read_bytes(), type=Reply)
        finally:
            for leftover in (path.with_suffix(".claimed"), path, reply_path):
                leftover.unlink(missing_ok=True)
    if reply.error is not None:
        raise UsageError(reply.error)
    return reply


def claim(layout: Layout) -> Iterator[tuple[Path, Command]]:
    for path in sorted(layout.inbox.glob("*.order")):
        with suppress(OSError):  # its sender gave up
            content = path.rename(path.with_suffix(".claimed")).read_bytes()
            try:
                command = msgspec.json.decode(content, type=Command)
            except msgspec.DecodeError as error:
                respond(path, Reply(error=f"the running crawler can't read this command: {error}"))
            else:
                yield path, command


def put_back(command_path: Path) -> None:
    with suppress(OSError):  # its sender gave up
        command_path.with_suffix(".claimed").rename(command_path)


def respond(command_path: Path, reply: Reply) -> None:
    with suppress(OSError):  # the change is committed, whether or not anyone hears of it
        command_path.with_suffix(".claimed").unlink()
        _write(command_path.with_suffix(".reply"), reply)


def _write(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(value))
    draft.rename(path)
