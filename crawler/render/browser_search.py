"""Where the browsers are, and how to get one that starts."""

import os
import platform
import re
import shutil
from contextlib import suppress
from pathlib import Path

from crawler.errors import UsageError

# The headless shell comes first, since it needs far less CPU than a whole browser.
_ON_PATH = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome-stable",
    "google-chrome",
    "chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_PLAYWRIGHT_FOLDERS = ("~/.cache/ms-playwright", "~/Library/Caches/ms-playwright")
_PLAYWRIGHT_PROGRAMS = (
    "chromium_headless_shell-*/*/chrome-headless-shell",
    "chromium_headless_shell-*/*/headless_shell",
    "chromium-*/*/chrome",
)
# Ubuntu's own Chromium is a snap, and since 23.10 its AppArmor lets only a program that has a
# profile make a sandbox. It comes with one for Chrome.
_FOR_UBUNTU = (
    "`wget https://dl.google.com/linux/direct/google-chrome-stable_current_amd64.deb && "
    "apt install ./google-chrome-stable_current_amd64.deb`"
)
_FOR_DEBIAN = "`apt install chromium-headless-shell chromium-sandbox`"
_FOR_OTHERS = "`playwright install chromium-headless-shell`"


def find_browsers(named: str | None) -> list[Path]:
    """In the order in which to try them."""
    if named is not None:
        if found := shutil.which(named):
            return [Path(found).absolute()]
        raise UsageError(f"render.browser: {named} is not a program; name Chromium or Chrome")
    programs: dict[Path, Path] = {}
    for found in filter(None, map(shutil.which, [*_ON_PATH, *_of_playwright()])):
        programs.setdefault(Path(found).resolve(), Path(found).absolute())
    if not programs:
        raise UsageError(
            "rendering needs Chromium or Chrome, and none was found. Install one, as with "
            f"{_install_line()}, or give its path as render.browser"
        )
    return list(programs.values())


def sandbox_advice() -> str:
    return (
        "Its sandbox needs user namespaces or a setuid helper, and under root a browser that the "
        f"user nobody may run. Install one that can, as with {_install_line()}. For sites that "
        "you trust, render.sandbox = false does without."
    )


def _install_line() -> str:
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        systems = f"{release['ID']} {release.get('ID_LIKE', '')}".split()
        if "ubuntu" in systems or "debian" in systems:
            return _FOR_UBUNTU if "ubuntu" in systems else _FOR_DEBIAN
    return _FOR_OTHERS


def _of_playwright() -> list[str]:
    folders = filter(None, (os.environ.get("PLAYWRIGHT_BROWSERS_PATH"), *_PLAYWRIGHT_FOLDERS))
    return [
        str(path)
        for folder in folders
        for pattern in _PLAYWRIGHT_PROGRAMS
        for path in sorted(Path(folder).expanduser().glob(pattern), key=_revision, reverse=True)
    ]


def _revision(program: Path) -> int:
    return int(re.sub(r"\D", "", program.parents[1].name) or 0)
