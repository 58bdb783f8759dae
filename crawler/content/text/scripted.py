"""Do to a tree what the page's scripts would do before a reader sees its text."""

import re
from itertools import islice

from turbohtml import Comment, Document, Element, Text

from crawler.content.text.elements import length

_PLACE = re.compile(r"(.*)[BP](:[0-9a-f]+)")
_OPENS_BOUNDARY = ("$", "$?", "$!", "$~")
_LABELS = '[role=tab], label, button, a[href^="#"], li:not(:has(a, button, label, [role=tab]))'
_TARGETS = ("aria-controls", "data-bs-target", "data-target", "data-tab", "href")
_PANELS = "[role=tabpanel], [class*=tab i], [class*=pane i], [class*=blocks] > *"


def end_noscript(tree: Document) -> None:
    """Where scripts run, `</noscript>` also ends an `<iframe/>`, which else swallows the page."""
    for frame in tree.select("noscript > iframe"):
        if (rest := frame.text.partition("</noscript>")[2]) and type(frame.parent) is Element:
            frame.parent.insert_adjacent_html("afterend", rest)


def place_streamed(tree: Document) -> None:
    """React sends late parts hidden, at the end. `S:1` belongs where the template `B:1` or `P:1` is."""
    places = tree.select('body template[id*=":"]')
    if not places:
        return
    parts = {node.attr("id"): node for node in tree.select('body [id*="S:"]')}
    for place in places:
        named = _PLACE.fullmatch(place.attr("id") or "")
        part = parts.pop(f"{named[1]}S{named[2]}", None) if named else None
        if named and part is not None and place.parent and part not in place.ancestors:
            if named[0][len(named[1])] == "B":
                _remove_fallback(place)
            place.replace_with(*part.extract().children)


def _remove_fallback(place: Element) -> None:
    """It reaches to the comment that closes the boundary, unless a minifier has dropped that."""
    depth, fallback = 1, []
    for node in place.next_siblings:
        if type(node) is Comment:
            depth += (node.data in _OPENS_BOUNDARY) - (node.data == "/$")
        if not depth or (depth == 1 and type(node) is Element and node.tag == "template"):
            break
        fallback.append(node)
    for node in () if depth else fallback:
        node.extract()


def use_noscript(body: Element, noscripts: list[Element]) -> None:
    """Take the pictures that a script would load, and the text of a page that has little else."""
    shown = None
    for node in noscripts:
        if own := length(node):
            shown = shown or length(body)
            if 2 * own > shown and node.select_one("h1, h2, p ~ p, article") is not None:
                node.tag = "div"
        elif node.select_one("img") is not None:
            if (placeholder := _placeholder(node)) is not None:
                placeholder.extract()
            if placeholder is not None or node.parent != body:  # There it counts visitors.
                node.tag = "span"


def _placeholder(noscript: Element) -> Element | None:
    """The picture beside it, unless that is plainly another one."""
    sources = {image.attr("src") for image in noscript.select("img")}
    for siblings in (noscript.previous_siblings, noscript.next_siblings):
        node = next((n for n in siblings if type(n) is Element or n.text.strip()), None)
        if type(node) is not Element or node.tag == "noscript" or node.text.strip():
            continue
        if (image := node if node.tag == "img" else node.select_one("img")) is not None:
            source = image.attr("src") or "data:"
            is_lazy = "lazy" in (image.attr("class") or "") or any(
                name.startswith("data-") for name in image.attrs
            )
            is_same = source in sources or noscript.closest("figure, picture")
            if is_lazy or is_same or re.search("^data:|blank|spacer|placeholder", source):
                return image
    return None


def label_tabs(body: Element, strips: list[Element]) -> None:
    """Show every panel, with its label above it. `strips` may each be a row of labels."""
    by_id = {node.attr("id"): node for node in body.select("[id]")} if strips else {}
    for named in reversed(strips):  # the innermost first
        strip = named.select_one(":scope > ul:first-child") or named
        labels = strip.select("[role=tab]") or strip.select(_LABELS)
        if not labels or strip.parent is None or length(strip) != sum(map(length, labels)):
            continue
        panels = [_target(label, by_id) for label in labels]
        if not any(panels):
            panels = [*_following_panels(strip, len(labels))]
        for label, panel in zip(labels, panels, strict=False):
            if panel is not None:
                _show(panel, " ".join(label.stripped_strings))
        if any(panels):
            strip.extract()


def _target(label: Element, by_id: dict[str | None, Element]) -> Element | None:
    for name in _TARGETS:
        panel = by_id.get((label.attr(name) or "").removeprefix("#") or None)
        if panel is not None and panel.tag in ("div", "section", "li", "article", "pre"):
            return None if panel in label.ancestors else panel
    return None


def _following_panels(strip: Element, count: int) -> list[Element]:
    """So many siblings that look like panels, soon after the strip or what wraps it."""
    for start in (strip, *islice(strip.ancestors, 2)):
        group = list(islice((n for n in start.next_siblings if type(n) is Element), count + 1))
        while group:
            panels = [node for node in group if node.matches(_PANELS)]
            if len(panels) == count:
                return panels
            group = group[0].select(":scope > *")
    return []


def _show(panel: Element, label: str) -> None:
    for name in ("hidden", "style"):
        panel.attrs.pop(name, None)
    first = next(panel.stripped_strings, "")
    if label and first != label and (first or panel.select_one("img") is not None):
        panel.insert_before(Element("legend", None, [Element("b", None, [Text(label)])]))
