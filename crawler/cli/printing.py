"""Results as text for a person."""

import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice

import msgspec

from crawler.engine.preview import Preview
from crawler.model import text, urls
from crawler.model.events import SUCCESSES, Corrected, Discounted, Observation, Rendered
from crawler.model.summary import Reason, Summary
from crawler.model.text import counted
from crawler.store.admin.maintenance import Findings
from crawler.store.query.status import Status
from crawler.store.query.views import EventRow, Explanation, UrlRow

_ALWAYS_COUNTED = ("fetched", "unchanged", "skipped", "unavailable", "failed")
_HEADLINES = {"finished": "Finished in", "interrupted": "Interrupted after"}
_MATCHES_SHOWN, _PAGES_SHOWN = 20, 3
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def write(lines: Iterable[str]) -> None:
    """The one way that text reaches the terminal, so that no server's words can steer it."""
    encoding = sys.stdout.encoding
    for line in lines:
        sys.stdout.buffer.write(f"{text.printable(line)}\n".encode(encoding, "backslashreplace"))


def write_json(values: Iterable[object]) -> None:
    """One value a line. JSON leaves the C1 controls unescaped, and terminals obey them."""
    encode = msgspec.json.Encoder().encode
    for value in values:
        line = _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], encode(value))
        sys.stdout.buffer.write(line + b"\n")


def write_result(value: object, lines: Iterable[str], *, as_json: bool) -> None:
    with suppress(BrokenPipeError):  # the exit code still has to tell the result
        if as_json:
            write_json([value])
        else:
            write(lines)


def _ahead(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp() - time.time()


def _moment(stamp: str) -> str:
    ahead = _ahead(stamp)
    if abs(ahead) < 1:
        return "now"
    distance = f"in {text.duration(ahead)}" if ahead > 0 else f"{text.duration(-ahead)} ago"
    return f"{stamp[:10]} {stamp[11:16]} UTC ({distance})"


def _label(state: str, reason: str | None) -> str:
    return f"{state} ({reason})" if reason else state


def _reason_lines(reasons: list[Reason], *, with_times: bool = True) -> list[str]:
    width = max((len(_label(r.state, r.reason)) for r in reasons), default=0)
    lines = []
    for reason in reasons:
        if not with_times or reason.state == "new":
            when = ""
        elif reason.host_down:
            when = "until their host answers a probe"
        elif reason.until and _ahead(reason.until) >= 1:
            when = f"until {_moment(reason.until)}{' or later' if reason.urls > 1 else ''}"
        elif reason.until:
            when = "due again now"
        elif reason.reason == "private_address":
            when = "until network.allow_private lets them through"
        else:
            when = "no revisit is planned"
        label = _label(reason.state, reason.reason)
        lines.append(f"{reason.urls:>9,}  {label:<{width}}  {when}".rstrip())
    return lines


def _advice(reasons: list[Reason], skipped: list[Reason], options: str) -> list[str]:
    lines = []
    troubles = {r.reason for r in reasons + skipped if r.state not in (*SUCCESSES, "new")}
    if troubles - {"private_address"}:
        lines.append(f"Try those that did not succeed now:  crawler retry{options}")
    if skipped:
        lines.append(f"Check all of them again now:         crawler sync --refresh{options}")
    if "private_address" in troubles:
        lines.append(
            "Listed URLs may not lead to private addresses. To allow a range, add for example "
            "--set network.allow_private=127.0.0.0/8"
        )
    return lines


def summary(result: Summary, command: str, options: str) -> list[str]:
    skipped = result.skipped_reasons if command == "sync" else []
    counts = [f"{n:,} {name}" for name, n in result.counts.items() if n or name in _ALWAYS_COUNTED]
    counts += [counted(result.handler_errors, "handler error")] if result.handler_errors else []
    counts += [f"{result.rendered:,} rendered"] if result.rendered else []
    counts += [f"{result.render_errors:,} not rendered whole"] if result.render_errors else []
    headline = _HEADLINES.get("" if command == "run" else result.result, "Stopped after")
    lines = [f"{headline} {text.duration(result.elapsed_s)}: {', '.join(counts)}."]
    if result.bytes_stored:
        lines[0] += f" Stored {text.size(result.bytes_stored)}."
    if troubles := [reason for reason in result.reasons if reason.state not in SUCCESSES]:
        lines += ["Not fetched, and left alone:", *_reason_lines(troubles)]
    if skipped:
        lines += ["Skipped, because already seen:", *_reason_lines(skipped)]
    lines += map(urls.mask_secrets, result.notes)
    lines += [
        f"Could not read a source: {urls.mask_secrets(error)}"
        for error in result.source_errors.values()
    ]
    if result.out_error is not None:
        lines.append(f"The folder of files is not up to date: {result.out_error}")
    if result.result != "finished" and command != "run":
        lines.append(f"All that was observed is saved. To go on:  crawler sync{options}")
    return lines + _advice(result.reasons, skipped, options)


def matches(count: int, rows: Iterable[UrlRow]) -> list[str]:
    lines = [f"--fail-on matched {counted(count, 'URL')}:"]
    for row in islice(rows, _MATCHES_SHOWN):
        lines += [url_line(row), *(f"    found on {page}" for page in row.found_on[:_PAGES_SHOWN])]
    return lines + ([f"... and {count - _MATCHES_SHOWN:,} more"] if count > _MATCHES_SHOWN else [])


def preview(result: Preview, options: str) -> list[str]:
    lines = [f"A sync would fetch {counted(result.due, 'URL')} and skip {result.skipped:,}."]
    if result.due_reasons:
        lines += ["Due, by their state now:", *_reason_lines(result.due_reasons, with_times=False)]
    if result.skipped_reasons:
        lines += ["Skipped, because already seen:", *_reason_lines(result.skipped_reasons)]
    if result.invalid:
        lines.append(f"{counted(result.invalid, 'line holds', 'lines hold')} no valid URL.")
    lines += [f"Could not read a source: {error}" for error in result.source_errors.values()]
    return lines + _advice([], result.skipped_reasons, options)


def status(result: Status) -> list[str]:
    size = text.size(result.bytes)
    if result.bytes_a_day is not None:
        size += f", growing by {text.size(result.bytes_a_day)} a day"
    delisted = f" (and {result.delisted:,} delisted)" if result.delisted else ""
    upcoming = f" The next falls due {_moment(result.next_due)}." if result.next_due else ""
    lines = [
        f"{counted(result.urls, 'URL')}{delisted}, {counted(result.events, 'event')}, {size}.",
        *_reason_lines(result.reasons, with_times=False),
        f"{counted(result.due, 'is', 'are')} due now.{upcoming}",
    ]
    sections = {
        "Worst hosts": [
            f"{host['bad']:>9,} of {host['bad'] + host['good']:,} bad  {host['host']}"
            for host in result.worst_hosts
        ],
        "Paused hosts": [
            f"  {host['host']}  {host['reason']}: {host['detail'] or host['status']}; "
            f"next probe {_moment(host['next_probe'])}"
            for host in result.paused_hosts
        ],
        "Bodies that many URLs share (if one is a stand-in: crawler mark placeholder --sha256 HEX)": [
            f"{body['urls']:>9,}  {body['sha256']}  {body['example']}"
            for body in result.shared_bodies
        ],
        "Links that a trap rule stopped": [
            f"  {stop['rule']}  {stop['links']:,}, such as {stop['example'][:200]}"
            for stop in result.stopped_links
        ],
        "Sources": [
            f"  {source['kind']}  {source['location']}"
            + (f"  {source['state']}: {source['error']}" if source["error"] else "")
            for source in result.sources
        ],
        "Recent runs": [
            f"  #{run['run']} {run['command']}  {_moment(run['started'])}  {run['result']}  "
            + ", ".join(f"{n:,} {name}" for name, n in run["counts"].items() if n)
            for run in result.runs
        ],
    }
    for title, body in sections.items():
        lines += ["", f"{title}:", *body] if body else []
    return lines


def url_line(row: UrlRow) -> str:
    marks = [mark for mark in ("dead", "delisted") if getattr(row, mark)]
    line = f"{_label(row.state, row.reason):<28} {row.status or '-':>3}  {row.url}"
    return f"{line}  [{', '.join(marks)}]" if marks else line


def _event_text(row: EventRow) -> str:
    event = row.event
    label, facts = event.kind, []
    if isinstance(event, Observation):
        label = _label(event.kind, event.reason)
        facts = [
            event.status and str(event.status),
            event.size is not None and text.size(event.size),
            event.attempt > 1 and f"attempt {event.attempt}",
            event.final_url and f"at {event.final_url}",
            event.detail,
            event.blame == "host" and "the host's fault",
            event.note,
        ]
    elif isinstance(event, Rendered):
        label = _label(event.kind, event.reason)
        facts = [
            event.size is not None and text.size(event.size),
            event.final_url and f"at {event.final_url}",
            event.detail,
            *(f"kept out {url} ({why})" for url, why in event.kept_out.items()),
        ]
    elif isinstance(event, Corrected):
        facts = [
            f"the body {event.sha256[:12]} is {event.reason or 'the real file'}",
            f"by {event.by}",
        ]
    elif isinstance(event, Discounted):
        facts = ["the failures just before were our own outage"]
    return f"{label:<28} {', '.join(str(fact) for fact in facts if fact)}".rstrip()


def event_line(row: EventRow) -> str:
    return f"{row.seq:>7}  {text.timestamp(row.event.at)[:19]}Z  {row.url}  {_event_text(row)}"


def explanation(story: Explanation) -> list[str]:
    row = story.row
    facts = {
        "State": _label(row.state, row.reason) + (", confirmed dead" if row.dead else ""),
        "Last seen": row.last_seen and _moment(row.last_seen),
        "Last good": row.last_good and _moment(row.last_good),
        "First bad": row.first_bad and _moment(row.first_bad),
        "Body": row.sha256,
        "Opt-outs": ", ".join(row.opt_outs),
        "Columns": row.data,
        "Next": f"{_moment(row.next_due) if row.next_due else 'not planned'}: {story.why}",
    }
    lines = [row.url, *(f"  {name + ':':<11}{value}" for name, value in facts.items() if value)]
    lines += [f"  Found on:  {page}" for page in row.found_on]
    history = [
        f"{event.seq:>7}  {text.timestamp(event.event.at)[:19]}Z  {_event_text(event)}"
        for event in story.events
    ]
    return lines + (["History:", *history] if history else [])


def findings(result: Findings) -> list[str]:
    checked = (
        f"{counted(result.events, 'event')}, {counted(result.urls, 'URL')} "
        f"and {counted(result.bodies, 'body', 'bodies')}"
    )
    if not result.problem_count:
        return [f"The store is sound: checked {checked}."]
    return [
        *result.problems,
        f"The store is damaged: {counted(result.problem_count, 'problem')} in {checked}.",
    ]
