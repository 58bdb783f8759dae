"""The parts of an SVG file that a page draws with `<use>`, as markup to put into that page.

From a disk, a browser draws only those of the page itself.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from html import escape
from typing import TYPE_CHECKING

from crawler.content import markup
from crawler.content.documents import decode, parse_html

if TYPE_CHECKING:
    from turbohtml import Element

# What only draws. In its own file nothing else had any effect, and in a page it would.
_DRAWS = re.compile(
    r"svg|g|defs|symbol|use|switch|path|rect|circle|ellipse|line|polyline|polygon|text|tspan|textPath"
    r"|image|marker|pattern|mask|clipPath|linearGradient|radialGradient|stop|filter|fe[A-Z]\w+"
)
_ATTRIBUTE = re.compile(r"(?!on)[a-z][\w:-]*", re.ASCII | re.IGNORECASE)
_LOCAL_URL = re.compile(r"""(url\(\s*["']?#)([^"')\s]+)""")
_SELECTORS = re.compile(r"(?<![^{}])([^{}@]+)\{")
_HIDDEN = 'aria-hidden="true" style="position:absolute;width:0;height:0;overflow:hidden"'


def prefix_of(url: str) -> str:
    """For its ids, which the page or another file may have too."""
    return f"svg-{hashlib.sha256(url.encode()).hexdigest()[:8]}-"


def parts(body: bytes, url: str, names: Collection[str]) -> str:
    """Those with these ids, and all that they refer to. No id is the whole file."""
    tree, prefix = parse_html(decode(body, None)[1], None), prefix_of(url)
    by_id = {each.attr("id"): each for each in reversed(tree.select("svg[id], svg [id]"))}
    if (root := tree.select_one("svg")) is not None:
        by_id[""] = root
    wanted, pieces = dict.fromkeys(sorted(names)), []
    queue = list(wanted)

    def renamed(name: str) -> str:
        if name not in wanted:
            wanted[name] = None
            queue.append(name)
        return prefix + name

    def with_urls(text: str) -> str:
        return escape(_LOCAL_URL.sub(lambda found: found[1] + renamed(found[2]), text))

    def written(element: "Element", name: str | None) -> Iterator[str]:
        from turbohtml import Element, Text

        own = {key: element.attr(key) or "" for key in element.attrs if _ATTRIBUTE.fullmatch(key)}
        own["class"] = f"{prefix} {own.get('class', '')}"
        if name is not None:
            own["id"] = prefix + name
        yield f"<{element.tag}"
        for key, value in own.items():
            if key.endswith("href") and value.startswith("#"):
                yield f' {key}="#{escape(renamed(value[1:]))}"'
            elif not key.endswith("href") or value.startswith("data:image/"):
                yield f' {key}="{with_urls(value)}"'
        yield ">"
        for child in element.children:
            if isinstance(child, Text):
                yield escape(child.text)
            elif isinstance(child, Element) and _DRAWS.fullmatch(child.tag):
                yield from written(child, child.attr("id"))
        yield f"</{element.tag}>"

    for style in tree.select("svg style"):
        rules = _SELECTORS.sub(rf":is(\1):where(.{prefix}){{", markup.style_text(style))
        pieces.append(f"<style>{with_urls(rules)}</style>")
    for name in queue:
        if name in by_id and _DRAWS.fullmatch(by_id[name].tag):
            pieces += written(by_id[name], name)
    return f"<svg {_HIDDEN}><defs>{''.join(pieces)}</defs></svg>"
