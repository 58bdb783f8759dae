"""A check's result for a person, for GitHub Actions, and as JUnit XML.

Every line is passed through `printable` on its way out, so no text here can start a line of its own.
"""

from collections.abc import Iterator
from itertools import groupby
from xml.sax.saxutils import escape, quoteattr

from crawler.model import urls
from crawler.model.findings import VERDICTS, CheckResult, Finding
from crawler.model.text import counted, printable

_SKIPPED = {"excluded": "excluded", "offline": "to other sites", "other_scheme": "of other schemes"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
_NOT_XML = str.maketrans("\ufffe\uffff", "\ufffd\ufffd")


def as_text(result: CheckResult, *, strict: bool) -> Iterator[str]:
    for first, findings in _by_target(result):
        yield _inert(f"{first.verdict}: {_problem(first)}")
        yield from (_inert(f"  {_place(finding)}") for finding in findings)
        yield ""
    yield from _summary(result, strict)


def for_github(result: CheckResult, *, strict: bool) -> Iterator[str]:
    """A workflow command for each finding. The runner shows it in the log, and beside the line."""
    failures = set(result.failures(strict=strict))
    for finding in result.findings:
        level = "warning" if finding.verdict == "unsure" else "notice"
        properties = {"title": f"{finding.verdict} link"}
        if not urls.looks_like_url(finding.page):
            properties = {"file": finding.page, "line": str(finding.line or 1)} | properties
        listed = ",".join(f"{k}={v.translate(_IN_PROPERTY)}" for k, v in properties.items())
        message = f"{_problem(finding)} at {_place(finding)}".translate(_IN_MESSAGE)
        yield f"::{'error' if finding in failures else level} {listed}::{message}"
    yield from _summary(result, strict)


def as_junit(result: CheckResult, *, strict: bool) -> Iterator[str]:
    """A test case for each bad target, and one that passes, as some tools refuse an empty suite."""
    failing = {finding.verdict for finding in result.failures(strict=strict)}
    groups = list(_by_target(result))
    failures = sum(first.verdict in failing for first, _ in groups)
    counts = f'tests="{len(groups) + 1}" failures="{failures}" skipped="{len(groups) - failures}"'
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<testsuites><testsuite name="crawler check" {counts} errors="0">'
    yield '<testcase classname="links" name="pages are read"><system-out>'
    yield from (_xml(escape(line)) for line in _summary(result, strict))
    yield "</system-out></testcase>"
    for first, findings in groups:
        tag = "failure" if first.verdict in failing else "skipped"
        name, message = (_xml(quoteattr(printable(s))) for s in (first.subject, _problem(first)))
        yield f'<testcase classname="links" name={name}><{tag} message={message}>'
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


def _summary(result: CheckResult, strict: bool) -> Iterator[str]:
    yield from (_inert(f"Note: {note}") for note in result.notes)
    found = ", ".join(f"{count:,} {name}" for name in VERDICTS if (count := result.count(name)))
    counts = ((getattr(result.skipped, name), words) for name, words in _SKIPPED.items())
    skipped = ", ".join(f"{count:,} {words}" for count, words in counts if count)
    line = f"{counted(result.links, 'link')} in {counted(result.pages, 'page')}: "
    yield f"{line}{found or 'none is broken'}.{f' Skipped: {skipped}.' if skipped else ''}"
    if result.count("unsure") and not strict:
        yield "Unsure links may work at another time or in a browser. They fail only with --strict."
