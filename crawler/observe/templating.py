"""HTML pages. Each stands alone, and every value in it is escaped and has its secrets masked."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from crawler.model import text, urls
from crawler.model.secrets import mask_secrets
from crawler.version import __version__


def render(template: str, /, **values: object) -> str:
    """Fill in a file of templates/ that extends base.html."""
    return _environment().get_template(template).render(values)


@cache
def content_security_policy() -> str:
    """Allows the page's own style sheet and script, and nothing else."""
    return (
        f"default-src 'none'; style-src {_hashed('page.css')}; script-src {_hashed('refresh.js')}; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crawler.observe"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        counted=text.counted,
        sentence=lambda words: f"{words[:1].upper()}{words[1:]}.",
        prose=lambda words: Markup.escape(mask_secrets(words)),  # with its line ends and tabs
        size=text.size,
        rate=text.rate,
        duration=text.duration,
        moment=_moment,
        readable=urls.readable,
        as_typed=Markup.escape,  # what is Markup already is not masked
    )
    environment.tests.update(secret=lambda url: mask_secrets(url) != url)
    environment.globals.update(asset=_asset, policy=content_security_policy(), version=__version__)
    return environment


def _shown(value: object) -> object:
    if value is None:
        return ""
    return value if isinstance(value, Markup) else text.printable(mask_secrets(str(value)))


def _moment(timestamp: str | None) -> str:
    return timestamp[:19].replace("T", " ") if timestamp else "–"


@cache
def _asset(name: str) -> Markup:
    return Markup((files("crawler.observe") / "templates" / name).read_text("utf-8"))


def _hashed(name: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()}'"
