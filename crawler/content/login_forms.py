"""Finding a login form in a page, and filling it in."""

from typing import NamedTuple

from crawler.content import forms
from crawler.content.digest import Digest, words
from crawler.content.documents import ParseError
from crawler.content.forms import Form, FormError, Submission
from crawler.model import urls
from crawler.model.classify import names_login
from crawler.model.visit import LoginPage

_PASSWORD = "input[type=password i]"
_TYPED = "input:is(:not([type]), [type=text i], [type=email i], [type=tel i], [type=number i])"
_BARE_FORM_WORDS = 30


def is_login_itself(url: str) -> bool:
    """Whether its last segment says so. Many pages lie below a folder such as `/auth/`."""
    return names_login(urls.path_of(url).rstrip("/").rpartition("/")[2])


def is_login_form(url: str, final_url: str | None, page: Digest) -> bool:
    """Whether it has come in place of another page, and is only there to log in."""
    if is_login_itself(url):
        return False  # that is what was asked for
    path = urls.path_of(final_url or url)
    if path.rstrip("/") != urls.path_of(url).rstrip("/") and names_login(path) and page.has_form:
        return True  # many ask for the password only in a second step
    return bool(page.logins) and len(words(page.text)) <= _BARE_FORM_WORDS


class Step(NamedTuple):
    submission: Submission
    later: dict[str, str]  # the fields for the next page, if this one asks only for the name
    form: tuple[str, ...]  # its `_signature`


def fill_in(
    body: bytes,
    content_type: str | None,
    url: str,
    fields: dict[str, str],
    before: Step | None = None,
) -> Step:
    """`before` is the step that has led to this page. Raises FormError."""
    try:
        found = [form for form in forms.read(body, content_type, url) if form.names("input")]
    except ParseError as error:
        raise FormError(f"can't be parsed: {error}") from None
    if before is not None:
        found = [form for form in found if before.later.keys() & form.names("input")]
        if not found:
            raise FormError(f"does not ask for {', '.join(before.later)} after the first form")
    if not found:
        raise FormError("has no form. If a script makes it, use a browser's cookies instead")
    # A form for signing up often has the same fields, and a second password.
    form = max(found, key=lambda f: (len(fields.keys() & f.names()), len(f.names(_PASSWORD)) == 1))
    passwords, typed = form.names(_PASSWORD), form.names(_TYPED)
    if before is not None:  # a name that the page carries along stays as the server has put it
        fields = {name: fields[name] for name in fields if name in before.later or name in typed}
    unknown = {name: value for name, value in fields.items() if name not in form.names()}
    later = unknown if before is None and not passwords else {}
    unfilled = set(form.names(f"{_TYPED}:is(:not([value]), [value=''])")) - fields.keys()
    is_misspelt = unknown and unfilled and not later
    if unknown == fields or set(passwords[:1]) - fields.keys() or is_misspelt:
        raise FormError(
            f"has a form with the fields {', '.join(typed + passwords)}, "
            f"but login.fields has {', '.join(fields)}"
        )
    now = {name: value for name, value in fields.items() if name not in later}
    # A form that names no method is meant for a script, and not to put a password in a URL.
    submission = forms.submit(form, now, default_method="get" if later else "post")
    return Step(submission, later, _signature(form))


def title_if_asking(page: LoginPage, body: bytes, content_type: str | None, url: str) -> str | None:
    """The title of a page that has a form of this login, for its password or for its name."""
    try:
        found = forms.read(body, content_type, url)
    except ParseError:
        return None
    for form in found:
        passwords = form.names(_PASSWORD)
        if (len(passwords) == 1 and passwords[0] in page.fields) or _signature(
            form
        ) == page.name_form:
            return str(form.element.xpath("string(//title)")).strip()
    return None


def _signature(form: Form) -> tuple[str, ...]:
    """Its action, and the names of what is typed into it."""
    return (form.element.attr("action") or "").partition("?")[0], *form.names(_TYPED)
