"""The public pages that the model for lone pages is trained on, and those that it is scored on.

A folder holds them as JSON Lines with `url`, `type`, `html` and the true `text`, compressed with xz:

    wcxb-dev.jsonl.xz      the development split of Murrough-Foley/web-content-extraction-benchmark
    wcxb-sample.jsonl.xz   188 of those pages, with their scripts
    articles.jsonl.xz      91 pages of scrapinghub/article-extraction-benchmark
"""

import json
import lzma
import random
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

CREDIT = [
    "Trained on pages of two data sets, whose labels were turned into one number for each block.",
    "WCXB, by Murrough Foley: https://github.com/Murrough-Foley/web-content-extraction-benchmark, "
    "under CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/).",
    "Article extraction benchmark, by Scrapinghub: "
    "https://github.com/scrapinghub/article-extraction-benchmark, under the MIT licence.",
]


class Page(NamedTuple):
    url: str
    html: str
    text: str
    kind: str

    @property
    def host(self) -> str:
        return (urlsplit(self.url).hostname or "").removeprefix("www.")


def _read(folder: Path, name: str) -> list[Page]:
    with lzma.open(folder / f"{name}.jsonl.xz") as lines:
        rows = map(json.loads, lines)
        return [
            Page(r["url"] or "https://unknown.test/", r["html"], r["text"] or "", r["type"])
            for r in rows
        ]


def held_out(folder: Path) -> dict[str, list[Page]]:
    """WCXB's sample, and the articles of half the hosts."""
    articles = _read(folder, "articles")
    hosts = sorted({page.host for page in articles})
    trained_on = random.Random(0).sample(hosts, len(hosts) // 2)
    return {
        "WCXB": _read(folder, "wcxb-sample"),
        "Articles": [page for page in articles if page.host not in trained_on],
    }


def for_training(folder: Path) -> dict[str, list[Page]]:
    """No page of a host that is scored, since a host's pages share their markup."""
    scored = {page.host for pages in held_out(folder).values() for page in pages}
    return {
        title: [page for page in _read(folder, name) if page.host not in scored]
        for title, name in (("WCXB", "wcxb-dev"), ("Articles", "articles"))
    }
