"""A small documentation site with a menu and a footer, whose pages a test can edit."""

import random

from tests.support.site import html


def prose(seed, words=60):
    rng = random.Random(str(seed))
    return " ".join("".join(rng.choices("aeioubcdlmnrst", k=6)) for _ in range(words)) + "."


class Manual:
    def __init__(self, serve, pages=12):
        self.sections = {f"/p{n}.html": [prose((n, i)) for i in range(3)] for n in range(pages)}
        self.sections["/"] = [prose("home")]
        self.copies = {}  # paths that give another's page
        self.skin = "old"
        self.built = "1 May 2024"
        self.site = serve(default=self._answer)
        self.url = self.site.url

    def _answer(self, request):
        path = self.copies.get(request.target, request.target)
        if path not in self.sections:
            return 410
        paths = [*self.sections, *self.copies, *self.site.routes.keys() - {"/robots.txt"}]
        menu = "".join(f"<li><a href='{each}'>Entry {each}</a>" for each in paths)
        body = "".join(
            f"<h2 id=s{n}>Part {n}</h2><p>{text}" for n, text in enumerate(self.sections[path])
        )
        return html(
            f"<html lang=en><title>Title {path}</title><div class={self.skin}-menu><ul>{menu}</ul></div>"
            f"<div class=wrap><h1>About {path}</h1>{body}</div>"
            f"<div class={self.skin}-end>Made by Acme. <span>Built on {self.built}</span></div>"
        )

    def markdown(self, path):
        parts = "".join(f"\n\n## Part {n}\n\n{text}" for n, text in enumerate(self.sections[path]))
        return f"# About {path}{parts}\n"
