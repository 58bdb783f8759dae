"""Where the browser is."""

import os
import re
import shutil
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


def find_browser(named: str | None) -> Path:
    if named is not None:
        if found := shutil.which(named):
            return Path(found).absolute()
        raise UsageError(f"render.browser: {named} is not a program; name Chromium or Chrome")
    if found := next(filter(None, map(shutil.which, [*_ON_PATH, *_of_playwright()])), None):
        return Path(found).absolute()
    raise UsageError(
        "rendering needs Chromium or Chrome, and none was found. Install one, as with "
        "`apt install chromium-headless-shell chromium-sandbox` or "
        "`playwright install chromium-headless-shell`, or give its path as render.browser"
    )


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
