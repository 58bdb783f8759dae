"""What a crawl for text needs of a page: what it says, and what it calls its links. Workers do this."""

import re
from copy import deepcopy
from itertools import islice
from typing import TYPE_CHECKING
from zlib import crc32

from crawler.content.digest import Digest, length, main_heading
from crawler.content.documents import READERS
from crawler.content.links import base_in
from crawler.content.parsed_page import ParsedPage
from crawler.content.references import LinkResolver
from crawler.content.volatile import without_dates
from crawler.model import shapes
from crawler.model.links import Gist, LinkGroups

if TYPE_CHECKING:
    from turbohtml import Node

_SHORTEST_SENTENCE, _LONGEST_LABEL = 6, 80  # words, and characters
_MOST_HASHES = 2000
_UNSEEN = "script, style, noscript, template, svg"
_DIGITS = re.compile(r"\d\d*")  # which is searched for faster than `\d+`
# A `<link>` of such a relation names a feed, an API, or the page itself in another form.
_FOR_MACHINES = re.compile(
    r"://|alternate|shortlink|amphtml|edit|manifest|pingback|webmention|profile|service|hub|endpoint"
)
# Not `js` or `json`, since a manual has pages such as `/next.config.js`.
_MEDIA = re.compile(
    "rss|atom|ico|png|jpe?g|gif|webp|avif|svg|bmp|tiff?|woff2?|[ot]tf|mp[34]|ogg|wav|flac|m4a|webm|mov"
    "|avi|mkv|zip|t?gz|bz2|xz|zst|7z|[rtj]ar|whl|deb|rpm|exe|msi|dmg|apk|iso|wasm"
)
_PAGE_ABOUT_FILE = re.compile(r"[:]|%3A|/(?:blob|tree|src|browser|view|wiki|tags?)/", re.IGNORECASE)


def read(page: ParsedPage, opt_outs: tuple[str, ...]) -> Gist:
    resolver = LinkResolver(base_in(page.tree, page.url), page.codec)
    digest, labels = Digest(page.text), _labels(page, resolver)
    body = deepcopy(page.tree.select_one("body") or page.tree).remove(_UNSEEN)
    heading, lines, sentences = _heading(body, digest.title), set(), set()
    facts = {_hash(each.attr("src") or "") for each in page.tree.select("img, iframe, frame")}
    in_url = set(_DIGITS.findall(page.url, page.url.index("/", 8)))
    texts = set(body.remove("a[href]").stripped_strings)
    for line in [each for each in texts if len(each) < 4 or each not in heading]:
        masked = line
        if _DIGITS.search(line):
            masked = _DIGITS.sub("0", line := without_dates(line))
            if not in_url.issuperset(_DIGITS.findall(line)):
                facts.add(_hash(masked) << 32 | _hash(line))
            elif masked != line and length(line) < _SHORTEST_SENTENCE:
                continue  # "Page 7" only repeats the question
        if words := min(length(line), 63):
            lines.add(key := _hash(line) << 6 | words)
        if words >= _SHORTEST_SENTENCE:
            sentences.add(key if masked is line else _hash(masked) << 6 | words)
    says_noindex = digest.says_noindex or not {"noindex", "none"}.isdisjoint(opt_outs)
    canonical = says_noindex and digest.canonical and resolver.resolve(digest.canonical)
    return Gist(
        without_dates(digest.title).strip()[:200],
        without_dates(heading).strip()[:200],
        says_noindex,
        says_noindex and not shapes.is_at(canonical or "", page.url),
        sorted(lines)[:_MOST_HASHES],
        sorted(sentences)[:_MOST_HASHES],
        sorted({_hash(each) for each in labels.values() if each and not each.isdigit()})[
            :_MOST_HASHES
        ],
        sorted(facts)[:_MOST_HASHES],
        labels,
    )


def _heading(body: "Node", title: str) -> str:
    headings = [
        (int(node.tag[1]), " ".join(" ".join(node.strings).split()))
        for node in islice(body.iter_elements(("h1", "h2", "h3")), 20)
    ]
    place = main_heading(title, headings)
    return "" if place is None else headings[place][1]


def _hash(text: str) -> int:
    return crc32(text.encode("utf-8", "replace"))


def _labels(page: ParsedPage, resolver: LinkResolver) -> dict[str, str | None]:
    """The longest text of the links to each URL. None for one that only a machine is told of."""
    by_reference: dict[str, str | None] = {}
    for link in page.tree.select("link[href][rel]:not([hreflang])"):
        is_for_machines = _FOR_MACHINES.search((link.attr("rel") or "").lower())
        if is_for_machines and link.attr("type") not in ("text/html", "application/pdf"):
            by_reference[link.attr("href") or ""] = None
    for link in page.tree.select('a[href]:not([href^="#"])'):
        reference, label = (link.attr("href") or "").partition("#")[0], link.text.strip()
        if "nofollow" in (link.attr("rel") or "") and by_reference.get(reference, "") is None:
            continue
        if not label or "://" in label:  # an address is no name
            label = ((image := link.select_one("[alt]")) and image.attr("alt")) or ""
        if len(label) >= len(by_reference.get(reference) or ""):
            by_reference[reference] = label
    labels: dict[str, str | None] = {}
    for reference, text in by_reference.items():
        if (url := resolver.resolve(reference)) and len(text or "") >= len(labels.get(url) or ""):
            labels[url] = text and " ".join(text.split())[:_LONGEST_LABEL]
    return labels


def set_aside(groups: LinkGroups, labels: dict[str, str | None]) -> None:
    """Move the links that can be no documents, and lead to none, to `not_text`."""
    groups.not_text = [url for url in groups.assets if shapes.suffix_of(url) not in READERS]
    groups.not_text += [
        url for url in groups.pages if labels.get(url, "") is None or _is_media(url)
    ]
    unwanted = set(groups.not_text)
    groups.assets = [url for url in groups.assets if url not in unwanted]
    groups.pages = [
        url for url in groups.pages if url not in unwanted or _is_also_page(url, labels)
    ]


def _is_media(url: str) -> bool:
    return bool(_MEDIA.fullmatch(shapes.suffix_of(url))) and not _PAGE_ABOUT_FILE.search(
        url, url.index("/", 8)
    )


def _is_also_page(url: str, labels: dict[str, str | None]) -> bool:
    """A page may be prefetched like an asset."""
    return labels.get(url) is not None and not _is_media(url)
