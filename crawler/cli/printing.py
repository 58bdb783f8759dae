"""Results as text for a person."""

import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from crawler.export.escaping import json_lines
from crawler.model import text
from crawler.model.event_text import facts_about
from crawler.model.events import SUCCESSES, Observation, Rendered
from crawler.model.secrets import mask_secrets
from crawler.model.settings import Logging
from crawler.model.summary import Documents, Reason, Summary
from crawler.model.text import counted
from crawler.store.db.json_text import to_json

if TYPE_CHECKING:
    from crawler.engine.preview import Preview
    from crawler.store.admin.maintenance import Findings
    from crawler.store.query.changes import Change
    from crawler.store.query.event_rows import EventRow, Explanation
    from crawler.store.query.selector import Selector
    from crawler.store.query.status import Status
    from crawler.store.query.url_rows import UrlRow

_ALWAYS_COUNTED = ("fetched", "unchanged", "skipped", "unavailable", "failed")
_HEADLINES = {"finished": "Finished in", "interrupted": "Interrupted after"}
_MATCHES_SHOWN, _PAGES_SHOWN = 20, 3
_OUT_FAILED = "The folder of files is not up to date:"
_SKIPPED = "Skipped, because an earlier run has their answer:"


class OwnOptions(NamedTuple):
    """What a printed command needs to see the same store again. Each is empty, or starts with a blank."""

    reading: str
    crawling: str


def logs_as_json(settings: Logging) -> bool:
    return settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())


def encoded(lines: Iterable[str]) -> bytes:
    """The one way that text reaches the terminal, so that no server's words can steer it."""
    whole = "\n".join([*map(text.printable, lines), ""])
    return whole.encode(sys.stdout.encoding, "backslashreplace")


def write(lines: Iterable[str]) -> None:
    sys.stdout.buffer.write(encoded(lines))


def write_result(args: Namespace, value: object, lines: Iterable[str]) -> None:
    with suppress(BrokenPipeError):  # the exit code still has to tell the result
        sys.stdout.buffer.write(json_lines([value]) if args.json else encoded(lines))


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
            when = "the host is down; fetched as soon as it works again"
        elif reason.until and _ahead(reason.until) >= 1:
            when = f"asked again after {_moment(reason.until)}"
        elif reason.until:
            when = "the next sync asks again"
        elif reason.reason == "private_address":
            when = "not asked until network.allow_private has the range"
        else:
            when = "not asked again unless you say so"
        label = _label(reason.state, reason.reason)
        lines.append(f"{reason.urls:>9,}  {label:<{width}}  {when}".rstrip())
    return lines


def _advice(reasons: list[Reason], skipped: list[Reason], own: OwnOptions) -> list[str]:
    lines = []
    failing = [r for r in reasons + skipped if r.state not in (*SUCCESSES, "new")]
    troubles, (where, options) = {r.reason for r in failing}, own
    if troubles - {"private_address"}:
        states = ",".join(dict.fromkeys(r.state for r in failing))
        lines.append(f"List those that did not succeed:  crawler urls --state {states}{where}")
        lines.append(f"Try them again now:               crawler retry{options}")
    if skipped:
        lines.append(f"Check every URL again now:        crawler sync --refresh{options}")
    if "private_address" in troubles:
        lines.append(
            "Listed URLs may not lead to private addresses. To allow a range, add for example "
            "--set network.allow_private=127.0.0.0/8"
        )
    return lines


def summary(result: Summary, command: str, own: OwnOptions) -> list[str]:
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
        lines += ["Not fetched:", *_reason_lines(troubles)]
    if skipped:
        lines += [_SKIPPED, *_reason_lines(skipped)]
    lines += map(mask_secrets, result.notes)
    if (found := result.documents) is not None:
        news = f"{found.added:,} added, {found.changed:,} changed, {found.removed:,} removed"
        lines += [f"{counted(found.total, 'document')}: {news}.", *left_out(found)]
        if found.shapes:
            lines.append("The largest groups of documents, and how to leave each out:")
        lines += [
            f"{shape.documents:>9,}  --exclude {shlex.quote(mask_secrets(shape.pattern))}"
            for shape in found.shapes
        ]
    lines += [
        f"Could not read a source: {mask_secrets(error)}" for error in result.source_errors.values()
    ]
    if result.out_error is not None:
        lines.append(f"{_OUT_FAILED} {result.out_error}")
    if result.result != "finished" and command != "run":
        lines.append(f"All that was observed is saved. To go on:  crawler sync{own.crawling}")
    return lines + _advice(result.reasons, skipped, own)


def _by_reason(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return f"{counted(sum(counts.values()), 'page')} ({reasons})"


def left_out(found: Documents | None) -> list[str]:
    lines = []
    if found and found.left_out:
        lines.append(
            f"Left out: {_by_reason(found.left_out)}. For one of them:  crawler explain URL"
        )
    if found and found.would_leave_out:
        lines.append(f"--no-all-pages would leave out {_by_reason(found.would_leave_out)}.")
    if found and found.would_remove:
        files = text.agreeing(found.would_remove, "file[|s], whose page[ is|s are] gone")
        lines.append(f"--no-keep-removed would delete {files}.")
    return lines


def matches(
    count: int, rows: Iterable["UrlRow"], failing: "Selector", own: OwnOptions
) -> list[str]:
    lines = [f"--fail-on matched {counted(count, 'URL')}:"]
    for row in islice(rows, _MATCHES_SHOWN):
        lines += [url_line(row), *(f"    found on {page}" for page in row.found_on[:_PAGES_SHOWN])]
        if row.found_on[_PAGES_SHOWN:]:
            lines.append(
                f"    and on more pages:  crawler explain {shlex.quote(row.url)}{own.reading}"
            )
    if count > _MATCHES_SHOWN:
        more = count - _MATCHES_SHOWN
        lines.append(
            f"... and {more:,} more. See all:  crawler urls {failing.described()}{own.reading}"
        )
    return lines


def preview(result: "Preview", own: OwnOptions) -> list[str]:
    lines = [f"A sync would fetch {counted(result.due, 'URL')} and skip {result.skipped:,}."]
    if result.due_reasons:
        lines += ["Due, by their state now:", *_reason_lines(result.due_reasons, with_times=False)]
    if result.skipped_reasons:
        lines += [_SKIPPED, *_reason_lines(result.skipped_reasons)]
    if result.invalid:
        lines.append(f"{counted(result.invalid, 'line holds', 'lines hold')} no valid URL.")
    lines += [f"Could not read a source: {error}" for error in result.source_errors.values()]
    return lines + _advice([], result.skipped_reasons, own)


def status(result: "Status") -> list[str]:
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
    if result.out_error is not None:
        lines.append(f"{_OUT_FAILED} {result.out_error}")
    more = {name: [f"  And {count:,} more."] * bool(count) for name, count in result.more.items()}
    sections = {
        "Worst hosts (for their URLs: crawler urls --host HOST)": [
            f"{host['bad']:>9,} of {host['bad'] + host['good']:,} bad  {host['host']}"
            for host in result.worst_hosts
        ]
        + more["worst_hosts"],
        "Paused hosts": [
            f"  {host['host']}  {host['reason']}: {host['detail'] or host['status']}; "
            f"next try {_moment(host['next_probe'])}"
            for host in result.paused_hosts
        ]
        + more["paused_hosts"],
        "Held or doubted": [f"  {line}" for line in result.doubts],
        "Hosts that work again": [
            f"  {host['host']}  since {_moment(host['at'])}, "
            f"after {text.duration(host['lasted_s'])} ({host['reason']})"
            for host in result.recovered_hosts
        ]
        + more["recovered_hosts"],
        "Bodies that many URLs share (if one is not the real file: crawler mark placeholder --sha256 HEX)": [
            f"{body['urls']:>9,}  {body['sha256']}  {body['example']}"
            for body in result.shared_bodies
        ],
        "Links that a trap rule stopped": [
            f"  {stop['rule']}  {stop['links']:,}, such as {stop['example'][:200]}"
            for stop in result.stopped_links
        ],
        f"Pages that could not be read whole ({result.unread_pages['pages']:,})": [
            f"  {page['url']}  {page['why']}" for page in result.unread_pages["examples"]
        ],
        "Sources": [
            f"  {source['kind']}  {source['location']}"
            + (f"  {source['state']}: {source['error']}" if source["error"] else "")
            for source in result.sources
        ]
        + more["sources"],
        "Recent runs": [
            f"  #{run['run']} {run['command']}  {_moment(run['started'])}  {run['result']}  "
            + ", ".join(f"{n:,} {name}" for name, n in run["counts"].items() if n)
            for run in result.runs
        ],
    }
    for title, body in sections.items():
        lines += ["", f"{title}:", *body] if body else []
    return lines


def url_line(row: "UrlRow") -> str:
    marks = [mark for mark in ("dead", "delisted") if getattr(row, mark)]
    line = f"{_label(row.state, row.reason):<28} {row.status or '-':>3}  {row.url}"
    return f"{line}  [{', '.join(marks)}]" if marks else line


def _event_text(row: "EventRow") -> str:
    event = row.event
    label, facts = event.kind, facts_about(event)
    if isinstance(event, Observation | Rendered):
        label = _label(event.kind, event.reason)
        facts = ([] if event.size is None else [text.size(event.size)]) + facts
        if isinstance(event, Observation) and event.status:
            facts.insert(0, str(event.status))
    return f"{label:<28} {', '.join(facts)}".rstrip()


def change_lines(change: "Change") -> list[str]:
    place = change.anchor_url or change.url
    lines = [f"{change.seq:>7}  {change.at[:19]}Z  {change.change:<7}  {place}"]
    if change.id is not None:
        lines[0] += f"  {change.id}"
    if change.item is not None:
        lines[0] += f"  {to_json(change.item)}"
    for name in change.fields or ():
        values = [(item or {}).get(name, ...) for item in (change.previous_item, change.item)]
        is_plain = all(isinstance(value, str) and value for value in values)
        old, new = ("(absent)" if v is ... else v if is_plain else to_json(v) for v in values)
        lines.append(f"{'':>9}{name}: {old} → {new}")
    if change.diff is not None:
        lines += change.diff.expandtabs().split("\n")[:-1] or ["(the text is the same)"]
    return lines


def event_line(row: "EventRow") -> str:
    return f"{row.seq:>7}  {text.timestamp(row.event.at)[:19]}Z  {row.url}  {_event_text(row)}"


def explanation(story: "Explanation") -> list[str]:
    row = story.row
    facts = {
        "State": _label(row.state, row.reason) + (", confirmed dead" if row.dead else ""),
        "Last seen": row.last_seen and _moment(row.last_seen),
        "Last good": row.last_good and _moment(row.last_good),
        "First bad": row.first_bad and _moment(row.first_bad),
        "Body": row.sha256
        and f"{text.size(row.size or 0)}, {row.content_type or 'no type'}, {row.sha256}",
        "File": row.path,
        "Left out": story.left_out and f"{story.left_out.reason}: {story.left_out.why}",
        "Document": story.left_out and story.left_out.document,
        "Sources": ", ".join(map(mask_secrets, story.sources)),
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


def findings(result: "Findings") -> list[str]:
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
