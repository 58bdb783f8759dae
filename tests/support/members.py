"""A site behind a login form, whose sessions a test can end."""

from itertools import count
from urllib.parse import parse_qsl

from tests.support.site import Reply, html, redirect

PASSWORD = "hunter2&secret é"
FORM = """<title>Members</title><form action=/search><input name=q></form>
<form method=post action={action}><input type=hidden name=csrf value=c{n}>
<input name=user><input type=password name=pass><button name=go value=1>Enter</button></form>"""


class Members:
    """`ending` is what a page gives without a session. One lasts for `lasts` requests."""

    def __init__(self, serve, pages=30, ending="redirect", lasts=10**6, **options):
        self.paths = [f"/p{n}" for n in range(pages)]
        self.ending, self.lasts, self.action = ending, lasts, "/enter"
        self.sessions, self.attempts, self._numbers = {}, 0, count()
        self.refusal, self.menu = self.form, ""
        self.site = serve({"/enter": self._enter}, default=self._page, **options)
        self.url = self.site.url

    def rule(self, password=PASSWORD):
        login = {"url": self.url("/enter"), "fields": {"user": "me", "pass": password}}
        return {"match": self.site.origin.partition("://")[2], "login": login}

    def new_session(self):
        self.sessions[token := f"session-token-{next(self._numbers)}"] = self.lasts
        return token

    def form(self, request):
        n = next(self._numbers)
        return html(FORM.format(n=n, action=self.action), headers={"Set-Cookie": f"csrf=c{n}"})

    def _enter(self, request):
        if request.method == "GET":
            return self.form(request)
        self.attempts += 1
        right = {"user": "me", "pass": PASSWORD, "go": "1", "csrf": _cookies(request).get("csrf")}
        if dict(parse_qsl(request.body.decode())) != right:
            return self.refusal(request)
        return redirect("/welcome", **{"Set-Cookie": f"sid={self.new_session()}; HttpOnly"})

    def _page(self, request):
        token, path = _cookies(request).get("sid"), request.target
        if path.startswith("/enter?"):
            return self._enter(request)
        if path == "/welcome" and not self.menu:
            return html("Welcome")
        if self.sessions.get(token, 0) <= 0:
            answers = {"redirect": redirect(f"/enter?next={path}"), "form": self.form}
            return answers.get(self.ending) or Reply(status=self.ending)
        self.sessions[token] -= 1
        if path == "/welcome":
            return html(f"Welcome{self.menu}")
        if path == "/":
            links = "".join(f"<a href={each}>{each}</a>" for each in self.paths)
            return html(f"{links}<a href=/leave>Sign out</a><a href=/doLogout?x=1><img></a>")
        if path not in self.paths:
            return 403
        return html(f"<h1>Private {path}</h1>{self.menu}", headers={"X-Session": token})


def _cookies(request):
    pairs = request.headers.get("cookie", "").split("; ")
    return dict(pair.partition("=")[::2] for pair in pairs)


def stored_bytes(job):
    return b"".join(path.read_bytes() for path in job.store.rglob("*") if path.is_file())


def cookie_file(job, *lines):
    (job.folder / "cookies.txt").write_text("".join("\t".join(line) + "\n" for line in lines))
    return job.folder / "cookies.txt"
