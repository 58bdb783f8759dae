"""A site in any language, and the walls that may stand in for it."""

import json
import random
import uuid
from urllib.parse import quote

from tests.support.site import Reply, html, redirect

SCRIPTS = {
    "latin": ("abcdefghijklmnopqrstuvwxyzäöüé", " "),
    "cyrillic": ("абвгдежзийклмнопрстуфхцчшщыэюя", " "),
    "arabic": ("ابتثجحخدذرزسشصضطظعغفقكلمنهوي", " "),
    "devanagari": ("कखगचजटडतदनपबमयरलवसह", " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x5200))), ""),
}
UTF8 = {"Content-Type": "text/html; charset=utf-8"}
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Language:
    """Made-up words, of which a few are common, as in a real one."""

    def __init__(self, chance, script=None):
        letters, self.blank = SCRIPTS[script or chance.choice(sorted(SCRIPTS))]
        longest = 9 if self.blank else 3
        self.chance = chance
        self.words = [
            "".join(chance.choices(letters, k=chance.randrange(2, longest))) for _ in range(3000)
        ]
        self.weights = [1 / (rank + 3) for rank in range(3000)]

    def text(self, count):
        return self.blank.join(self.chance.choices(self.words, self.weights, k=count))

    def name(self):
        return self.blank.join(self.chance.sample(self.words[200:], 2))


def typed(body, content_type):
    return Reply(body, headers={"Content-Type": content_type})


class Shop:
    """A start page, three sections and their pages, in one frame. Each page has a title and a text."""

    def __init__(self, chance=None, pages=20, script="latin"):
        self.language = language = Language(chance or random.Random(1), script)
        self.name, self.footer, self.head = language.name(), language.text(12), ""
        self.sections = [f"/s{n}/" for n in range(3)]
        self.links = {"/": list(self.sections)}
        self.links |= {top: [f"{top}p{n}" for n in range(pages)] for top in self.sections}
        self.leaves = [leaf for top in self.sections for leaf in self.links[top]]
        paths = [*self.links, *self.leaves]
        self.titles = {path: language.name() for path in paths}
        self.texts = {path: language.text(language.chance.randrange(20, 200)) for path in paths}

    def framed(self, title, content):
        return (
            f"<!doctype html><html><title>{title}</title>{self.head}<nav><a href='/'>{self.name}</a>"
            f"</nav><main>{content}</main><footer>{self.footer}</footer></html>"
        )

    def page(self, path):
        links = "".join(
            f"<li><a href='{to}'>{self.titles.get(to)}</a>" for to in self.links.get(path, ())
        )
        content = f"<h1>{self.titles[path]}</h1><p>{self.texts[path]}</p><ul>{links}</ul>"
        return self.framed(f"{self.titles[path]} | {self.name}", content)

    def __call__(self, request):
        return (
            html(self.page(request.target), headers=UTF8) if request.target in self.titles else 404
        )


def _token(chance):
    return chance.choice(
        [
            str(uuid.UUID(int=chance.getrandbits(128))),
            f"{chance.getrandbits(64):016x}",
            str(chance.randrange(10**9)),
            f"2027-01-02T{chance.randrange(24):02}:{chance.randrange(60):02}:00Z",
            "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=10)),
        ]
    )


def random_wall(chance, shop):
    """Its description, and a function from a request to its answer. `/wall` is where it redirects."""
    language, own = Language(chance), random.Random(chance.random())
    title, text = language.name(), language.text(chance.randrange(5, 120))
    kind = chance.choice(
        ["bare", "framed", "untitled", "parked", "login", "json", "empty", "refusal"]
    )
    tokens, echoes, is_moved = chance.randrange(8), chance.random() < 0.3, chance.random() < 0.3
    status = (
        chance.choice([401, 404, 410, 451]) if kind == "refusal" else chance.choice([200, 200, 203])
    )

    def body(request):
        varying = " ".join(_token(own) for _ in range(tokens)) + f" {request.target}" * echoes
        content = f"<h1>{title}</h1><p>{text}</p><p>{varying}</p>"
        if kind == "json":
            return typed(json.dumps({"error": title, "id": varying}), "application/json")
        if kind == "parked":
            searches = (language.blank.join(own.sample(language.words, 3)) for _ in range(9))
            content += "".join(f"<a href='/q?{quote(each)}'>{each}</a> " for each in searches)
        content += "<form><input name=u><input type=password name=p></form>" * (kind == "login")
        page = {
            "framed": shop.framed(shop.name, content),
            "untitled": f"<html><p>{text} {varying}</html>",
            "empty": "",
        }.get(kind, f"<html><title>{title}</title>{content}</html>")
        return html(page, headers=UTF8, status=status)

    def wall(request):
        if is_moved and not request.target.startswith("/wall"):
            return redirect(f"/wall?next={quote(request.target)}", own.choice([302, 303, 307]))
        return body(request)

    return (kind, status, tokens, echoes, is_moved), wall
