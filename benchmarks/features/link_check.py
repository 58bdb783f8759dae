"""Checking the links of Python's manual in HTML and of Rust's in Markdown, beside lychee."""

import hashlib
import json
import shlex
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks import clients, corpora, tools
from benchmarks.clients import Client
from benchmarks.measure import Command
from benchmarks.workloads import Job, Workload

_MISSING_FILES = ("changelog.html",)
_MISSING_ANCHORS = ("glossary.html#index-19", "glossary.html#index-20")
_RUST = Path("/usr/src/rustc-1.63.0")
_MARKDOWN_FILES = 1500
_ADDED_FAULTS = ("no-such-file.md", "intro.md#no-such-anchor")


def _digest(targets: Iterable[str]) -> set[str]:
    """Of all bad targets together, so that one too many is as wrong as one too few."""
    names = {target.rpartition("/")[2] for target in targets}
    subjects = {next((f for f in _MISSING_FILES if name.startswith(f)), name) for name in names}
    return {hashlib.sha256(repr(sorted(subjects)).encode()).hexdigest()}


def manual(www: Path, scale: float) -> corpora.Corpus:
    corpus = corpora.python_docs(www, scale)
    corpus.digests = _digest(_MISSING_FILES + _MISSING_ANCHORS)
    return corpus


def rust_books(www: Path, scale: float) -> corpora.Corpus:
    """A repository of Rust's books with their configs and pictures, filled up with its error codes."""
    if not _RUST.is_dir():
        raise tools.missing(_RUST, "rust-src")
    folders = ("src/doc", "compiler/rustc_error_codes")
    files = [file for folder in folders for file in sorted((_RUST / folder).rglob("*"))]
    pages = [file for file in files if file.suffix == ".md"][:_MARKDOWN_FILES]
    for file in pages + [file for file in files if file.suffix in (".toml", ".png", ".svg")]:
        (copy := www / file.relative_to(_RUST)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    with (www / "src/doc/guide.md").open("a") as page:
        page.writelines(f"\n[link]({target})\n" for target in _ADDED_FAULTS)
    tools.output_of("git", "init", www)
    tools.output_of("git", "-C", www, "add", ".")
    return corpora.Corpus(digests=set(_ADDED_FAULTS), size=sum(f.stat().st_size for f in pages))


def _reporting(command: Command, found_some: int) -> Command:
    return ["sh", "-c", f"{shlex.join(map(str, command))} > report.json; [ $? = {found_some} ]"]


def _folder(job: Job) -> Path:
    return (job.home / "www").resolve()


def crawler(job: Job, *, as_site: bool = False) -> Command:
    targets = job.urls() if as_site else [_folder(job)]
    options = [f"--set={pair}" for pair in job.overrides]
    return _reporting([clients.CRAWLER, "check", "--offline", "--json", *targets, *options], 3)


def lychee(job: Job, *flags: str, suffix: str = "html") -> Command:
    options = ["--offline", "--no-progress", "--format", "json", "--root-dir", _folder(job)]
    pages = f"{_folder(job)}/**/*.{suffix}"
    return _reporting([tools.peer_bin("lychee") / "lychee", *options, *flags, pages], 2)


def _report(folder: Path) -> dict:
    return json.loads((folder / "report.json").read_text())


def our_findings(folder: Path) -> set[str]:
    return _digest(finding["target"] for finding in _report(folder)["findings"])


def lychee_findings(folder: Path, spared: tuple[str, ...] = ()) -> set[str]:
    """`spared` are the faults that it was not asked to look for."""
    found = [error["url"] for errors in _report(folder)["error_map"].values() for error in errors]
    return _digest([*found, *spared])


def _added_faults(folder: Path) -> set[str]:
    """The other findings differ, since lychee does not know mdBook's addresses."""
    report = (folder / "report.json").read_text()
    return {target for target in _ADDED_FAULTS if f'/{target}"' in report}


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
    "check-markdown": Workload(
        "the links and anchors of 1,500 Markdown files of Rust 1.63; both must find two added faults",
        rust_books,
        clients=("crawler-check-markdown", "lychee-markdown"),
        concurrency=4,
        per_host=4,
    ),
}
CLIENTS = {
    "crawler-check-markdown": Client(lambda: "crawler check", crawler, _added_faults),
    "lychee-markdown": Client(
        partial(_lychee_label, "with anchors"),
        lambda job: lychee(job, "--include-fragments", suffix="md"),
        _added_faults,
    ),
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
