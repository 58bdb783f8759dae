"""Remove ads, share buttons, teasers, sign-ups and consent dialogs, wherever in a page they stand.

A name alone proves nothing, since a manual may have a section on cookies or on shared memory. So
each rule also asks what the element holds.
"""

import re
from collections import defaultdict
from copy import deepcopy
from itertools import islice, takewhile

from turbohtml import Element

from crawler.content.text.document import Block
from crawler.content.text.elements import HEADINGS, length, name_words

_CONTAINERS = ("div", "section", "aside", "ul", "ol", "form", "footer", "ins")
_KINDS = {
    word: kind
    for kind, words in {
        "ad": "ad ads advert advertisement advertising adsbygoogle adslot dfp",
        "share": "share sharing sharedaddy sharethis addthis addtoany social",
        "teasers": "related relatedposts promo outbrain taboola",
        "consent": "cookie cookies consent gdpr",
        "sign-up": "newsletter subscribe",
        "comments": "comment comments commentlist disqus responses replies "
        "kommentare commentaires comentarios",
        "tabs": "tabs tabbed tab",
    }.items()
    for word in words.split()
}
_HINTS = frozenset(_KINDS)
_LABEL = re.compile(
    r"\W*(?:advert(?:isement|ising)?s?|sponsored(?: content| links?)?|anzeige|werbung|publicit[éeà]"
    r"|publicidade?|реклама|广告|広告|(?:advertisement\W+)?(?:(?:story|article) continues|continue reading)"
    r" below(?: (?:this )?ad\w*)?|(?:advertisement\W+)?scroll to continue[\w ]*"
    r"|(?:skip|jump) to (?:the )?(?:main )?(?:content|navigation|search|footer)"
    r"|share (?:this(?: \w+)?|on \w+)"
    r"|share(?: this)?(?:\W*(?:facebook|twitter|x|linkedin|whatsapp"
    r"|reddit|pinterest|e-?mail|print))+)\W*",
    re.IGNORECASE,
)
_ASKS_TO_SHARE = re.compile(r"\W*(?:$|share|follow|tweet|teilen|partage|compart|condivid)", re.I)
_SHARE_URL = re.compile(
    r"facebook\.com/(?:sharer|share\.php|dialog/)|(?:twitter|x)\.com/(?:intent/|share)|^mailto:\?"
    r"|linkedin\.com/(?:shareArticle|sharing/)|pinterest\.com/pin/create|reddit\.com/submit"
    r"|whatsapp(?:\.com/|://)send|wa\.me/\?|t\.me/share|bsky\.app/intent/"
)
_MORE = re.compile(
    r"\s*(?:more (?:from|stories|like this)\b|related (?:articles|posts|stories|news|coverage)"
    r"|you (?:may|might) (?:also )?(?:like|enjoy)|read next|recommended (?:for you|stories)"
    r"|(?:related|read also|also read):|most (?:read|popular)\W*$|trending(?: now)?\W*$)",
    re.IGNORECASE,
)
_LONGEST_LABEL = 40
_LONGEST_TEASER = 250  # outside its links
_LONGEST_DIALOG = 2000
_LARGEST = 20_000  # with the blanks of its markup


def by_kind(body: Element) -> dict[str, list[Element]]:
    """The containers whose names hint at a kind, in the page's order."""
    found = defaultdict(list)
    for node in body.iter_elements(_CONTAINERS):
        words = name_words(node.attr("class"))
        if name := node.attr("id"):
            words |= name_words(name)
        if not _HINTS.isdisjoint(words):
            for kind in {_KINDS[word] for word in words & _HINTS}:
                found[kind].append(node)
    return found


def remove(body: Element, named: dict[str, list[Element]]) -> None:
    tests = {"ad": _is_ad, "share": _is_share_bar, "teasers": _are_teasers, "consent": _is_dialog}
    tests["sign-up"] = _is_sign_up
    for kind, test in tests.items():
        for node in named[kind]:
            is_small = len(node.text) < _LARGEST and not node.select_one("h1, main, pre, table")
            if is_small and test(node):
                node.extract()
    sharing = (a for a in body.select("a[href*='?']") if _SHARE_URL.search(a.attr("href") or ""))
    for bar in dict.fromkeys(link.closest("ul, p, div") for link in sharing):
        if bar is not None and _is_share_bar(bar):
            bar.extract()
    for title in list(body.iter_elements((*HEADINGS[1:], "p"))):
        if _MORE.match(title.text):
            _remove_teasers(title)


def without_labels(blocks: list[Block]) -> list[Block]:
    """Less the lines that only mark an ad or a control. In a list they are somebody's words."""
    return [
        block
        for block in blocks
        if len(block.text) > 2 * _LONGEST_LABEL
        or block.kind != "paragraph"
        or block.markdown.startswith(("- ", " ", ">"))
        or not _LABEL.fullmatch(block.text)
    ]


def _outside_links(node: Element) -> str:
    return " ".join(deepcopy(node).remove("a, button").stripped_strings)


def _is_ad(node: Element) -> bool:
    """A classified ad is content, and has a heading, or is one of many in a row."""
    if _LABEL.fullmatch(first := next(node.stripped_strings, "")):
        return length(node) < _LONGEST_TEASER
    return not first and node.select_one("figure") is None and len(node.select("img")) < 2


def _is_share_bar(node: Element) -> bool:
    links = node.select("a")
    if length(node) > _LONGEST_LABEL * (len(links) + 1) or not (links or node.text.strip()):
        return False
    label = _outside_links(node)
    if not links and node.select_one("button") is None:
        return bool(_LABEL.fullmatch(label))
    are_short = all(length(link) <= _LONGEST_LABEL for link in links)
    return are_short and len(label) <= _LONGEST_LABEL and bool(_ASKS_TO_SHARE.match(label))


def _are_teasers(node: Element) -> bool:
    """Links to other pages, each with a few words at most, and not sentences with links in them."""
    links = [node] if node.tag == "a" else node.select('a[href]:not([href^="#"])')
    if not links:
        return False
    titled = len(node.select(":is(h2, h3, h4, h5) a, a :is(h2, h3, h4, h5)"))
    linked = sum(map(length, links))
    return length(node) - linked <= max(linked, _LONGEST_LABEL) + titled * _LONGEST_TEASER


def _is_dialog(node: Element) -> bool:
    text = node.text.lower()
    is_about_consent = length(node) < _LONGEST_DIALOG and ("cookie" in text or "consent" in text)
    return is_about_consent and node.select_one('button, [role=button], a[href="#"]') is not None


def _is_sign_up(node: Element) -> bool:
    return length(node) < _LONGEST_TEASER and node.select_one("input") is not None


def _remove_teasers(title: Element) -> None:
    """A line such as "More from …" goes with the links that it holds or announces."""
    if _are_teasers(title) and len(_outside_links(title)) < _LONGEST_LABEL and title.tag == "p":
        title.extract()
        return
    top, own = title, list(title.stripped_strings)
    while type(parent := top.parent) is Element:
        if list(islice(parent.stripped_strings, len(own) + 1)) != own:
            break
        top = parent
    ends = HEADINGS[: int(title.tag[1]) if title.tag in HEADINGS else 2]
    following = (n for n in top.next_siblings if type(n) is Element and n.text.strip())
    teasers = list(takewhile(lambda n: n.tag not in ends and _are_teasers(n), following))
    if teasers and length(title) < 2 * _LONGEST_LABEL:
        for node in (top, *teasers):
            node.extract()
