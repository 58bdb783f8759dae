"""Whether a page that has text of its own also needs its scripts.

That can't be told from its markup. So pages are sorted into kinds, a few of each kind are rendered,
and the rest follow if those have gained anything.
"""

import re
from collections import Counter
from typing import Literal

from crawler.content import links, shells
from crawler.content.parsed_page import ParsedPage
from crawler.links import reading
from crawler.model import urls
from crawler.model.events import DOM_TYPE
from crawler.model.links import Reading
from crawler.schedule.plan import fingerprint
from crawler.store.write.renders import KindRecord

SAMPLES = 3
_SAMPLE_ONE_IN = 50  # of a kind that has gained nothing so far
_MANY_WORDS, _LARGE_SHARE = 10, 0.1

_WORD = re.compile(r"\w{1,12}")
_VARYING = re.compile(r"\d+")
# What an inline script can do to a page. Its other words may be one page's data.
_ACTIONS = re.compile(
    r"\b(?:fetch|XMLHttpRequest|ajax|getJSON|load|import|innerHTML|textContent|innerText|write"
    r"|append\w*|insert\w+|createElement|attachShadow|location|mount|render|setTimeout)\b"
)
_WAITING = re.compile(r"\s*(?:(?:loading|please wait)[^\n]{0,30}\s*)?", re.IGNORECASE)
_CONTAINERS = "main, :is(div, section, article, ul, ol, tbody, table, p):is([id], [class])"
_SHOWN = ("src", "href", "style", "class", "hidden")

Decision = Literal["render", "sample", "wait", "skip"]


def verdict(kind: KindRecord, sampling: int) -> Decision:
    """What to do with one more page of a kind, of which `sampling` are being rendered."""
    if kind.has_gained:
        return "render"
    if kind.samples < SAMPLES:
        return "sample" if kind.samples + sampling < SAMPLES else "wait"
    return "sample" if kind.skipped >= _SAMPLE_ONE_IN and not sampling else "skip"


def kind_of(page: ParsedPage) -> str | None:
    """The same for pages with one folder, the same scripts and the same empty places.

    None for a page that has no script to run.
    """
    if not shells.has_scripts(page.content):
        return None
    tree, url, traits = page.tree, page.url, set[str]()
    for script in tree.select("script:not([type*=json])"):
        source = script.attr("src")
        traits.update([source.rpartition("/")[2]] if source else _ACTIONS.findall(script.text))
    for place in tree.select(_CONTAINERS):
        if len(place.children) <= 3 and _WAITING.fullmatch(place.text):
            traits.add(f"<{place.tag} {place.attr('id') or place.attr('class')}>")
    folder = urls.path_of(url).rpartition("/")[0].split("/")[1:2]
    names = {_VARYING.sub("", name.partition("?")[0]) for name in (*traits, *folder)}
    return fingerprint(urls.origin_of(url), sorted(names))


def first_look(
    body: bytes, content_type: str | None, url: str, context: reading.Context | None
) -> tuple[str | bool, Reading | None]:
    """Whether the page needs its scripts; or where that is in doubt, its kind.

    The parse for its kind also gives its links, with a `context`, in case it is not rendered.
    """
    if shells.looks_empty(body) or (urls.route_of(url) and shells.has_scripts(body)):
        return True, None
    if (kind := kind_of(page := ParsedPage(body, content_type, url))) is None:
        return False, None
    return kind, reading.scoped(context, reading.read(context, page)) if context else None


def has_lost_words(old: bytes, new: bytes) -> bool:
    before, after = (_words(ParsedPage(dom, DOM_TYPE, "")) for dom in (old, new))
    return bool(before - after)


def has_gained(
    body: bytes,
    content_type: str | None,
    url: str,
    dom: bytes,
    has_data: bool,
    is_copied: bool = False,
) -> bool:
    """Whether the scripts gave a page more than a button's label. Any word from a request counts.

    An offline copy runs no scripts, so for that their pictures and styles count too.
    """
    sent, shown = ParsedPage(body, content_type, url), ParsedPage(dom, DOM_TYPE, url)
    new_links = set(links.extract(shown).pages).difference(links.extract(sent).pages)
    if any(link.startswith(f"{urls.origin_of(url)}/") for link in new_links):
        return True
    if is_copied and _appearance(shown) != _appearance(sent):
        return True
    before = _words(sent)
    new = (_words(shown) - before).total()
    return new >= (1 if has_data else min(_MANY_WORDS, max(1, before.total() * _LARGE_SHARE)))


def _appearance(page: ParsedPage) -> set[str]:
    found = page.tree.select(
        "img[src], link[rel~=stylesheet i], style, svg, [style], [hidden], html, body"
    )
    return {
        f"{each.tag} {each.text if each.tag == 'style' else ''} {[each.attr(name) for name in _SHOWN]}"
        for each in found
    }


def _words(page: ParsedPage) -> Counter[str]:
    from turbohtml import Text

    tree = page.own_tree().remove("head, script, style, noscript, template, svg, button")
    texts = (node.text for node in tree.descendants if isinstance(node, Text))
    return Counter(_WORD.findall(" ".join(texts)))
