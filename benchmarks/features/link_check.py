"""Checking the links of Python's manual, as a folder and as a site, beside lychee."""

import hashlib
import json
import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks import clients, corpora, tools
from benchmarks.clients import Client
from benchmarks.measure import Command
from benchmarks.workloads import Job, Workload

_MISSING_FILES = ("changelog.html",)
_MISSING_ANCHORS = ("glossary.html#index-19", "glossary.html#index-20")


def _digest(targets: Iterable[str]) -> set[str]:
    """Of all bad targets together, so that one too many is as wrong as one too few."""
    names = {target.rpartition("/")[2] for target in targets}
    subjects = {next((f for f in _MISSING_FILES if name.startswith(f)), name) for name in names}
    return {hashlib.sha256(repr(sorted(subjects)).encode()).hexdigest()}


def manual(www: Path, scale: float) -> corpora.Corpus:
    corpus = corpora.python_docs(www, scale)
    corpus.digests = _digest(_MISSING_FILES + _MISSING_ANCHORS)
    return corpus


def _reporting(command: Command, found_some: int) -> Command:
    return ["sh", "-c", f"{shlex.join(map(str, command))} > report.json; [ $? = {found_some} ]"]


def crawler(job: Job, *, as_site: bool = False) -> Command:
    targets = job.urls() if as_site else [corpora.PYTHON_DOCS]
    options = [f"--set={pair}" for pair in job.overrides]
    return _reporting([clients.CRAWLER, "check", "--offline", "--json", *targets, *options], 3)


def lychee(job: Job, *flags: str) -> Command:
    options = ["--offline", "--no-progress", "--format", "json", "--root-dir", corpora.PYTHON_DOCS]
    pages = f"{corpora.PYTHON_DOCS}/**/*.html"
    return _reporting([tools.peer_bin("lychee") / "lychee", *options, *flags, pages], 2)


def _report(folder: Path) -> dict:
    return json.loads((folder / "report.json").read_text())


def our_findings(folder: Path) -> set[str]:
    return _digest(finding["target"] for finding in _report(folder)["findings"])


def lychee_findings(folder: Path, spared: tuple[str, ...] = ()) -> set[str]:
    """`spared` are the faults that it was not asked to look for."""
    found = [error["url"] for errors in _report(folder)["error_map"].values() for error in errors]
    return _digest([*found, *spared])


def _lychee_label(what: str) -> str:
    return f"lychee {tools.pinned_version('lychee')}, {what}"


WORKLOADS = {
    "check": Workload(
        "the links and anchors of the Python 3.11 documentation; all must find its three faults",
        manual,
        clients=("crawler-check", "lychee", "lychee-files", "crawler-check-site"),
        concurrency=4,
        per_host=4,
    ),
}
CLIENTS = {
    "crawler-check": Client(lambda: "crawler check, the folder", crawler, our_findings),
    "crawler-check-site": Client(
        lambda: "crawler check, the same as a site", partial(crawler, as_site=True), our_findings
    ),
    "lychee": Client(
        partial(_lychee_label, "with anchors"),
        lambda job: lychee(job, "--include-fragments"),
        lychee_findings,
    ),
    "lychee-files": Client(
        partial(_lychee_label, "without anchors"),
        lychee,
        partial(lychee_findings, spared=_MISSING_ANCHORS),
    ),
}
