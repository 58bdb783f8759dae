"""Making a copy of Python's manual that works from disk, beside wget."""

import hashlib
import shlex
from pathlib import Path

from benchmarks import clients, corpora, tools
from benchmarks.clients import Client
from benchmarks.measure import Command
from benchmarks.workloads import Job, Workload
from crawler.check import check
from crawler.content.documents import parse_html

# The manual's own faults, which no copy can mend.
_KNOWN_FAULTS = ("glossary.html#index-19", "glossary.html#index-20")


def _digest(file: Path) -> str:
    """Of a page's text, as its links are rewritten; and of any other file's bytes."""
    content = file.read_bytes()
    if file.suffix == ".html":
        content = parse_html(content.decode("utf-8-sig"), None).remove("script").text.encode()
    return hashlib.sha256(content).hexdigest()


def manual(www: Path, scale: float) -> corpora.Corpus:
    corpus = corpora.python_docs(www, scale)
    files = (file for file in corpora.PYTHON_DOCS.rglob("*") if file.suffix != ".css")
    required = [f for f in files if f.is_file() and corpora.sha256_of(f) in corpus.digests]
    corpus.digests = set(map(_digest, required))
    return corpus


def wget(job: Job) -> Command:
    command = [tools.program("wget", "wget"), "--no-config", "--quiet", "-mkpE", "-P", "copy"]
    # It exits with 8 after any 404, and the site has broken links.
    return ["sh", "-c", f"{shlex.join(map(str, [*command, *job.urls()]))} || [ $? = 8 ]"]


def in_copy(folder: Path) -> set[str]:
    """Nothing counts if a link of the copy is dead."""
    findings = check(folder / "copy", offline=True).findings
    if not all(finding.target.endswith(_KNOWN_FAULTS) for finding in findings):
        return set()
    return {_digest(file) for file in (folder / "copy").rglob("*") if file.is_file()}


WORKLOADS = {
    "offline": Workload(
        "a copy of the Python 3.11 documentation to browse from disk, with no dead link",
        manual,
        clients=("crawler-offline", "wget-mirror"),
        concurrency=16,
        per_host=16,
        follow=True,
    ),
}
CLIENTS = {
    "crawler-offline": Client(
        lambda: "crawler --as offline",
        lambda job: clients.crawler(job, "--out", "copy", "--as", "offline"),
        in_copy,
    ),
    "wget-mirror": Client(lambda: f"{clients.CLIENTS['wget'].label()} -mkpE", wget, in_copy),
}
