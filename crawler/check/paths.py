"""How a file is named in a finding, and from another folder."""

# pathlib would double the time that a finding takes.
# ruff: noqa: PTH100, PTH109

import os
from pathlib import Path

from msgspec.structs import replace

from crawler.model import urls
from crawler.model.findings import Finding

_OF_A_FILE = ("not_found", "missing_anchor", "unreadable")  # other targets are as they are written


def is_file(target: str) -> bool:
    return target.startswith("/")


def shown(target: str) -> str:
    """A file under the working folder is shown from there, as editors and code hosts expect."""
    return as_text(target.removeprefix(f"{os.getcwd()}/") or ".") if is_file(target) else target


def as_text(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def repository_of(name: str) -> str | None:
    path = Path(os.path.abspath(name))
    return next((str(up) for up in (path, *path.parents) if (up / ".git").exists()), None)


def rebased(finding: Finding, top: str) -> Finding:
    """With its files named from `top`."""

    def named(name: str) -> str:
        path, mark, fragment = name.partition("#")
        if urls.looks_like_url(name) or not path:
            return name
        return os.path.relpath(path, top) + "/" * path.endswith("/") + mark + fragment

    if finding.reason in _OF_A_FILE:
        meant = finding.suggestion and named(finding.suggestion)
        finding = replace(finding, target=named(finding.target), suggestion=meant)
    return replace(finding, page=named(finding.page))
