"""A small shop on loopback, for trying the crawler: python -m demo.shop [PORT]

It has product pages, a sale, an API for stock that takes a POST, a members' area behind a login
form, one page that needs its script, and one broken link.
"""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

PRODUCTS = {
    1: ("Desk lamp", "24.00", ["light", "steel"]),
    2: ("Oak chair", "89.50", ["wood"]),
    3: ("Linen blind", "35.00", ["cloth", "light"]),
}
SALE = {1: "19.00", 3: "29.00"}
USER, PASSWORD = "demo", "open-sesame"
FORM = """<form method="post"><input type="hidden" name="form" value="members">
<input name="user"><input name="password" type="password"><button>Log in</button></form>"""
OFFERS = """<div id="app"></div><script>fetch("/api/offer").then((answer) => answer.json())
.then((offer) => { app.innerHTML = `<h1>${offer.title}</h1><p>${offer.text}</p>` })</script>"""
sessions: set[str] = set()
stock = {1: 8, 2: 2, 3: 14}


def product(number: int) -> str:
    name, price, tags = PRODUCTS[number]
    items = "".join(f'<li class="tag">{tag}</li>' for tag in tags)
    care = '<p>See our <a href="/care">care guide</a>.</p>' if "wood" in tags else ""
    return f'<h1>{name}</h1><p class="price">{price}</p><ul>{items}</ul>{care}'


def catalogue() -> str:
    cards = (
        f'<li class="card"><a href="/products/{n}">{p[0]}</a></li>' for n, p in PRODUCTS.items()
    )
    return f"<h1>Shop</h1><ul>{''.join(cards)}</ul>"


def sale() -> str:
    cards = (
        f'<li class="card" data-id="{n}"><a href="/products/{n}">{PRODUCTS[n][0]}</a> <b>{price} €</b></li>'
        for n, price in SALE.items()
    )
    return f"<h1>Sale</h1><ul>{''.join(cards)}</ul>"


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        pages = {f"/products/{number}": product(number) for number in PRODUCTS}
        pages |= {"/": catalogue(), "/sale": sale(), "/login": FORM, "/offers": OFFERS}
        if self.path in pages:
            self.answer(pages[self.path])
        elif self.path == "/api/offer":
            self.answer({"title": "This week", "text": "Every lamp costs a tenth less."})
        elif self.path != "/orders":
            self.answer("<h1>Not found</h1>", 404)
        elif self.headers.get("Cookie") in sessions:
            self.answer('<h1>Your orders</h1><p class="order">2 desk lamps</p>')
        else:
            self.answer("", 302, Location="/login")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/api/stock":
            number = int(json.loads(body)["id"])
            stock[number] -= number == 1  # lamps sell well, so that there is a change to see
            self.answer({"left": stock[number]})
            return
        if parse_qs(body) != {"form": ["members"], "user": [USER], "password": [PASSWORD]}:
            self.answer(FORM)
            return
        sessions.add(cookie := f"session={secrets.token_hex(8)}")
        self.answer("", 303, Location="/orders", **{"Set-Cookie": cookie})

    def answer(self, content: object, status: int = 200, **headers: str) -> None:
        is_page = isinstance(content, str)
        body = f"<!doctype html><title>Shop</title>{content}" if is_page else json.dumps(content)
        headers["Content-Type"] = "text/html; charset=utf-8" if is_page else "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body.encode()))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Shop)
    print(f"The shop is at http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
