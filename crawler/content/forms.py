"""Finding a login form in a page, and filling it in as a browser would."""

from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlencode

from crawler.content.documents import ParseError, decode, parse_html
from crawler.content.links import base_of
from crawler.model import urls

if TYPE_CHECKING:
    from turbohtml import Element

_PASSWORD = "input[type=password i][name]"
_TYPED = "input[name]:is(:not([type]),[type=text i],[type=email i],[type=tel i])"
_SUBMIT = "button:not([type=button i],[type=reset i]),input[type=submit i]"


class FormError(Exception):
    """The message can follow the page's URL, and holds no field's value."""


class Submission(NamedTuple):
    url: str
    body: bytes


def fill_in(body: bytes, content_type: str | None, url: str, fields: dict[str, str]) -> Submission:
    try:
        codec, text = decode(body, content_type)
        tree = parse_html(text, content_type)
    except ParseError as error:
        raise FormError(f"can't be parsed: {error}") from None
    forms = [form for form in tree.select("form") if form.select_one("input[name]") is not None]
    if not forms:
        raise FormError(
            "has no form. If a script makes it, log in with a browser and use --cookies"
        )
    # A form for signing up often has the same fields, and a second password.
    form = max(
        forms,
        key=lambda f: (len(fields.keys() & _names(f, "[name]")), len(_names(f, _PASSWORD)) == 1),
    )
    values = [(name, value) for name, value in form.form_data() if name not in fields]
    passwords, typed = _names(form, _PASSWORD), _names(form, _TYPED)
    unfilled = [name for name, value in values if name in typed and not value]
    unknown = fields.keys() - set(_names(form, "[name]"))
    if unknown == fields.keys() or set(passwords[:1]) - fields.keys() or (unknown and unfilled):
        raise FormError(
            f"has a form with the fields {', '.join(typed + passwords)}, "
            f"but login.fields has {', '.join(fields)}"
        )
    button, action = form.select_one(_SUBMIT), form.attr("action")
    if button is not None and (name := button.attr("name")) and name not in fields:
        values.append((name, button.attr("value") or ""))
    base = tree.select_one("base[href]")
    try:
        target = (
            urls.resolve(base_of(url, None if base is None else base.attr("href")), action)
            if action
            else url
        )
    except urls.InvalidUrlError:
        raise FormError("has a form that only a script can send; use --cookies") from None
    codec = "utf-8" if codec.startswith("utf") or form.attr("accept-charset") else codec
    encoded = urlencode([*values, *fields.items()], encoding=codec, errors="xmlcharrefreplace")
    return Submission(target, encoded.encode())


def asks_for(body: bytes, content_type: str | None, names: tuple[str, ...]) -> str | None:
    """The title of a page that has a form with one password, which is among these fields."""
    try:
        tree = parse_html(decode(body, content_type)[1], content_type)
    except ParseError:
        return None
    for form in tree.select("form"):
        if len(passwords := _names(form, _PASSWORD)) == 1 and passwords[0] in names:
            title = tree.select_one("title")
            return "" if title is None else title.text.strip()
    return None


def _names(form: "Element", selector: str) -> list[str]:
    return [element.attr("name") or "" for element in form.select(selector)]
