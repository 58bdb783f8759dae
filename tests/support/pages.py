"""Sites whose pages share a menu and a footer, as an application's do."""

import json
import random

from tests.support.site import html

NOINDEX = "<meta name=robots content=noindex>"


def sentences(seed, count=3):
    rng = random.Random(str(seed))
    words = ["".join(rng.choices("aeioubcdlmnrst", k=6)) for _ in range(9 * count)]
    return " ".join(" ".join(words[n::count]).capitalize() + "." for n in range(count))


def page(title, content, head="", heading=None, **more):
    return html(
        f"<title>{title} | Acme</title>{head}<body><nav><a href=/>The front page of Acme</a></nav>"
        f"<main><h1>{heading or title}</h1>{content}</main><footer>Made by Acme, with care.</footer>",
        **more,
    )


def article(title, more="", **options):
    return page(title, f"<p>{sentences(title)}</p>{more}", **options)


def links(paths, label=None):
    items = (f"<li><a href='{path}'>{label or f'Go to {path}'}</a>" for path in paths)
    return f"<ul>{''.join(items)}</ul>"


def with_front_page(routes, head=""):
    """It links to every route."""
    return routes | {"/": lambda _: article("Home", links(routes), head=head)}


def paths_in(folder, site):
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return {line["url"].removeprefix(site.origin) for line in lines}
