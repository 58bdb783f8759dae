"""A page's forms, and the request with which a browser sends one (HTML, "Form submission").

No script runs, nothing is validated, and a file input has no file.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote_plus

from crawler.content.documents import decode, parse_html
from crawler.content.links import base_in
from crawler.content.references import LinkResolver
from crawler.errors import CrawlerError
from crawler.model import urls

if TYPE_CHECKING:
    from turbohtml import Document, Element

_CONTROLS = ":is(button, input, select, textarea):not(template *, datalist *)"
_SUBMIT = "button:not([type=button i], [type=reset i]), input:is([type=submit i], [type=image i])"
_URLENCODED = "application/x-www-form-urlencoded"
_NEWLINE = re.compile(r"\r\n?|\n")
_ESCAPED_IN_PART = str.maketrans({"\n": "%0A", "\r": "%0D", '"': "%22"})
# What `_charset_` calls the codecs whose Python names are no labels in the Encoding Standard.
_LABELS = {
    "big5hkscs": "big5", "cp874": "windows-874", "cp932": "shift_jis", "cp949": "euc-kr",
    "euc_jp": "euc-jp", "iso2022_jp": "iso-2022-jp", "mac-roman": "macintosh",
    "mac-cyrillic": "x-mac-cyrillic", "iso8859-16": "iso-8859-16",
}  # fmt: skip

Fields = Mapping[str, str | Sequence[str]]  # a field may be sent several times, or not at all
Entry = tuple[str, str | None]  # a name and its value; None is a file that was not chosen


class FormError(CrawlerError):
    """The message can follow the page's URL, and holds no field's value."""


class Submission(NamedTuple):
    method: str
    url: str
    content_type: str | None = None
    body: bytes = b""


class Form(NamedTuple):
    element: "Element"
    controls: "list[Element]"  # those that it owns, in the tree's order
    url: str  # of its page
    base: str
    codec: str

    def names(self, selector: str = "*") -> list[str]:
        return [name for c in self.controls if (name := c.attr("name")) and c.matches(selector)]


def read(body: bytes, content_type: str | None, url: str) -> list[Form]:
    """The forms of the page at `url`. Raises ParseError."""
    codec, text = decode(body, content_type)
    tree = parse_html(text, content_type, locations=True)
    base = base_in(tree, url)
    return [Form(*each, url, base, codec) for each in _owners(tree, text).items()]


def _owners(tree: "Document", text: str) -> "dict[Element, list[Element]]":
    owned: dict[Element, list[Element]] = {form: [] for form in tree.select("form:not(template *)")}
    by_id = {element.attr("id"): element for element in reversed(tree.select("[id]"))}
    controls = tree.select(_CONTROLS)
    written_in = _written_in(list(owned), controls, text)
    for control in controls:
        if (form_id := control.attr("form")) is not None:
            owner = by_id.get(form_id)
        else:
            owner = written_in.get(control, control.closest("form"))
        if owner in owned:
            owned[owner].append(control)
    return owned


def _written_in(
    forms: "list[Element]", controls: "list[Element]", text: str
) -> "dict[Element, Element]":
    """The form whose tags stand around each control: the parser's "form element pointer".

    The tree does not show it where the parser has closed the form early, as it does in a table.
    """
    import turbohtml

    at = {element.position: element for element in (*forms, *controls)}
    found, form = {}, None
    for token in turbohtml.tokenize(text, capture_attributes=False):
        element = at.get((token.line, token.col))
        if token.tag == "form" and token.type == turbohtml.TokenType.END_TAG:
            form = None
        elif element is not None and element.tag == "form":
            form = element
        elif element is not None and form is not None:
            found[element] = form
    return found


def submit(
    form: Form, fields: Fields, *, click: str | bool = True, default_method: str = "get"
) -> Submission:
    """The request for the form with these values filled in. Raises FormError.

    `click` is a submit button's name, id, value, label or selector, or False for none. Without
    that, a field that names a button clicks it, or else the first is clicked, as by Enter.
    A field that the form lacks is added at the end.
    """
    button = _named(form, click) if isinstance(click, str) else None
    button = _clicked(form, fields) if click is True else button

    def setting(name: str) -> str | None:
        own = None if button is None else button.attr(f"form{name}")
        return form.element.attr(name) if own is None else own

    action, method = setting("action"), (setting("method") or default_method).lower()
    url = LinkResolver(form.base, form.codec).resolve(action) if action else form.url
    if url is None or method == "dialog":
        raise FormError("has a form that only a script can send")
    codec = _codec(form)
    entries = [
        (_NEWLINE.sub("\r\n", name), value and _NEWLINE.sub("\r\n", value))
        for name, value in _entries(form, button, fields, codec)
    ]
    if method != "post":
        address = urls.without_route(url).partition("?")[0]
        return Submission("GET", f"{address}?{_urlencoded(entries, codec)}")
    match (setting("enctype") or "").lower():
        case "multipart/form-data":
            return Submission("POST", url, *_multipart(entries, codec))
        case "text/plain":
            lines = "".join(f"{name}={value or ''}\r\n" for name, value in entries)
            return Submission("POST", url, "text/plain", _encoded(lines, codec))
    return Submission("POST", url, _URLENCODED, _urlencoded(entries, codec).encode())


def _named(form: Form, wanted: str) -> "Element":
    buttons = {
        each: [*map(each.attr, ("name", "id", "value")), " ".join(each.text.split())]
        for each in form.controls
        if each.matches(_SUBMIT)
    }
    with suppress(ValueError):  # then it is no selector
        for button in chain(
            (each for each in buttons if wanted in buttons[each]),
            (each for each in buttons if each.matches(wanted)),
        ):
            return button
    known = ", ".join(repr(next(filter(None, names), "")) for names in buttons.values())
    raise FormError(f"has a form with no button {wanted!r}; it has: {known or 'none'}")


def _texts(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _clicked(form: Form, fields: Fields) -> "Element | None":
    def fit(button: "Element") -> tuple[bool, bool]:
        values = _texts(fields.get(button.attr("name") or "", ()))
        return bool(values), button.attr("value") in values

    return max((c for c in form.controls if c.matches(_SUBMIT)), key=fit, default=None)


def _codec(form: Form) -> str:
    from w3lib.encoding import resolve_encoding

    labels = (form.element.attr("accept-charset") or "").replace(",", " ").split()
    codec = next(filter(None, map(resolve_encoding, labels)), form.codec)
    return "utf-8" if codec.startswith(("utf-", "replacement")) else codec


def _entries(form: Form, button: "Element | None", fields: Fields, codec: str) -> Iterator[Entry]:
    left = {name: [(name, text) for text in _texts(value)] for name, value in fields.items()}
    # Of a group's radio buttons, only the last that says so is checked.
    radios = {c.attr("name"): c for c in form.controls if c.matches("[type=radio i][checked]")}
    for control in form.controls:
        name = control.attr("name") or ""
        if control.matches(_SUBMIT):
            if control != button:
                continue
            if control.matches("input[type=image i]"):
                left.pop(name, None)
                yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
            elif name:
                yield from left.pop(name, [(name, control.attr("value") or "")])
        elif name in left:
            yield from left.pop(name)
        elif name and name not in fields and not control.matches(":disabled"):
            if not control.matches("[type=radio i]") or control == radios.get(name):
                yield from _own_entries(control, name, codec)
        else:
            continue
        if dirname := control.attr("dirname"):
            marked = control.closest("[dir=ltr i], [dir=rtl i]")
            yield dirname, "ltr" if marked is None else (marked.attr("dir") or "").lower()
    yield from chain(*left.values())


def _own_entries(control: "Element", name: str, codec: str) -> list[Entry]:
    import turbohtml

    if control.matches("input[type=file i]"):
        return [(name, None)]
    if control.matches("input[type=hidden i][name=_charset_ i]"):
        return [(name, turbohtml.parse(b"", encoding=_LABELS.get(codec, codec)).encoding)]
    # `form_data` knows each control's value, but takes only those that lie within the form.
    return list(turbohtml.Element("form", children=[deepcopy(control)]).form_data())


def _encoded(text: str, codec: str) -> bytes:
    return text.encode(codec, "xmlcharrefreplace")


def _urlencoded(entries: list[Entry], codec: str) -> str:
    def escaped(text: str | None) -> str:
        return quote_plus(_encoded(text or "", codec), safe="*").replace("~", "%7E")

    return "&".join(f"{escaped(name)}={escaped(value)}" for name, value in entries)


def _multipart(entries: list[Entry], codec: str) -> tuple[str, bytes]:
    no_file = '; filename=""\r\nContent-Type: application/octet-stream'
    parts = [
        f'Content-Disposition: form-data; name="{name.translate(_ESCAPED_IN_PART)}"'
        f"{no_file if value is None else ''}\r\n\r\n{value or ''}\r\n"
        for name, value in entries
    ]
    # No part can hold the hash of them all, and the same form always gives the same bytes.
    boundary = hashlib.sha256(_encoded("".join(parts), codec)).hexdigest()[:32]
    text = "".join(f"--{boundary}\r\n{part}" for part in parts) + f"--{boundary}--\r\n"
    return f"multipart/form-data; boundary={boundary}", _encoded(text, codec)
