"""A check's result for a person, for GitHub Actions, and as JUnit XML.

Every line is passed through `printable` on its way out, so no text here can start a line of its own.
"""

import os
from collections.abc import Iterator
from html import escape
from itertools import groupby

from msgspec.structs import replace

from crawler.check.paths import rebased, repository_of
from crawler.model import urls
from crawler.model.findings import VERDICTS, CheckResult, Finding
from crawler.model.text import agreeing, counted, printable

_SKIPPED = {
    "excluded": "excluded",
    "offline": "to [another site|other sites]",
    "other_scheme": "of [another scheme|other schemes]",
    "template": "in [a template|templates]",
    "code_host": "to the repository's pages on GitHub",
}
_MANY = 20  # findings, which nobody mends before turning a check on
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
_NOT_XML = str.maketrans("\ufffe\uffff", "\ufffd\ufffd")


def as_text(result: CheckResult) -> Iterator[str]:
    for first, findings in _by_target(result):
        yield _inert(f"{first.verdict}: {_problem(first)}")
        yield from (_inert(f"  {_place(finding)}") for finding in findings)
        yield ""
    yield from _summary(result)


def for_github(result: CheckResult) -> Iterator[str]:
    """A workflow command for each finding. The runner shows it in the log, and beside the line."""
    result = _from_repository(result)
    failures = set(result.failures())
    for finding in result.findings:
        level = "warning" if finding.verdict == "unsure" else "notice"
        properties = {"title": f"{finding.verdict} link"}
        if not urls.looks_like_url(finding.page):
            properties = {"file": finding.page, "line": str(finding.line or 1)} | properties
        listed = ",".join(f"{k}={v.translate(_IN_PROPERTY)}" for k, v in properties.items())
        message = f"{_problem(finding)} at {_place(finding)}".translate(_IN_MESSAGE)
        yield f"::{'error' if finding in failures else level} {listed}::{message}"
    yield from _summary(result)


def step_summary(result: CheckResult, room: int) -> bytes:
    """All findings for the page of a run on GitHub, which shows only ten annotations of a kind."""
    result = _from_repository(result)
    head, tail = list(_summary(result)), b"</pre>\n"
    lines = [*head, "", *list(as_text(result))[: -len(head)]]
    text = (
        b"### Links\n\n<pre>\n" + "".join(f"{escape(printable(each))}\n" for each in lines).encode()
    )
    if len(text) + len(tail) > room:
        tail = b"\nThe rest is in the log.\n" + tail
        text = text[: max(0, room - len(tail))].rpartition(b"\n")[0]
    return text and text + tail


def _from_repository(result: CheckResult) -> CheckResult:
    files = (each.page for each in result.findings if not urls.looks_like_url(each.page))
    # A checkout that was made without git has no `.git`.
    top = repository_of(next(files, ".")) or os.environ.get("GITHUB_WORKSPACE") or "."
    return replace(result, findings=[rebased(each, top) for each in result.findings])


def as_junit(result: CheckResult) -> Iterator[str]:
    """A test case for each bad target, and one that passes, as some tools refuse an empty suite."""
    failing = {finding.verdict for finding in result.failures()}
    groups = list(_by_target(result))
    failures = sum(first.verdict in failing for first, _ in groups)
    counts = f'tests="{len(groups) + 1}" failures="{failures}" skipped="{len(groups) - failures}"'
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<testsuites><testsuite name="crawler check" {counts} errors="0">'
    yield '<testcase classname="links" name="pages are read"><system-out>'
    yield from (_xml(escape(line)) for line in _summary(result))
    yield "</system-out></testcase>"
    for first, findings in groups:
        tag = "failure" if first.verdict in failing else "skipped"
        name, message = (_xml(escape(s)) for s in (first.subject, _problem(first)))
        yield f'<testcase classname="links" name="{name}"><{tag} message="{message}">'
        yield from (_xml(escape(_place(finding))) for finding in findings)
        yield f"</{tag}></testcase>"
    yield "</testsuite></testsuites>"


FORMATS = {"text": as_text, "github": for_github, "junit": as_junit}


def _xml(markup: str) -> str:
    """In ASCII, so that the declaration holds whatever the terminal's encoding is."""
    return printable(markup).translate(_NOT_XML).encode("ascii", "xmlcharrefreplace").decode()


def _inert(line: str) -> str:
    """CI runners obey `::name` at the start of a log's line, and `##[` or `##vso[` anywhere in it."""
    if line.lstrip().startswith("::"):
        line = line.replace("::", "./::", 1)
    return line.replace("##", "# #")


def _by_target(result: CheckResult) -> Iterator[tuple[Finding, list[Finding]]]:
    for _, group in groupby(result.findings, lambda each: (each.verdict, each.subject, each.cause)):
        findings = list(group)
        yield findings[0], findings


def _problem(finding: Finding) -> str:
    advice = f"; did you mean {finding.suggestion}?" if finding.suggestion else ""
    return f"{finding.subject} ({finding.cause}){advice}"


def _place(finding: Finding) -> str:
    place = f"{finding.page}:{finding.line}" if finding.line else finding.page
    return f'{place} "{finding.text}"' if finding.text else place


def _summary(result: CheckResult) -> Iterator[str]:
    yield from (_inert(f"Note: {note}") for note in result.notes)
    found = ", ".join(f"{count:,} {name}" for name in VERDICTS if (count := result.count(name)))
    counts = ((getattr(result.skipped, name), words) for name, words in _SKIPPED.items())
    skipped = ", ".join(agreeing(count, words) for count, words in counts if count)
    line = f"{counted(result.links, 'link')} in {counted(result.pages, 'page')}: "
    found = found or ("nothing new" if result.baseline else "none is broken")
    yield f"{line}{found}.{f' Skipped: {skipped}.' if skipped else ''}"
    if baseline := result.baseline:
        line = f"The baseline accepts {counted(baseline.known, 'finding')}."
        fate = "and dropped" if baseline.is_updated else "which --update-baseline drops"
        yield line + f" Mended: {baseline.mended:,}, {fate}." * bool(baseline.mended)
    elif len(result.failures()) >= _MANY:
        yield "To fail only on new findings, add --baseline FILE, and once --update-baseline."
    if result.count("unsure") and not result.strict:
        yield "Unsure links may well work for a reader. They fail only with --strict."
