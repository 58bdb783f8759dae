import json
import random
import threading
from collections import Counter
from itertools import islice

import pytest

from crawler import Items, Selector, UsageError
from tests.conftest import wait_for
from tests.support.site import html

FIELDS = {"sku": "b", "price": "i"}
OPTIONS = ["--each=p", "--field=sku=b", "--field=price=i"]
KEYED, LOOSE = Items(FIELDS, each="p", key="sku"), Items(FIELDS, each="p")


def listing(*rows):
    return html("<h1>Shop</h1>" + "".join(f"<p><b>{sku}</b><i>{price}</i>" for sku, price in rows))


def handler(page):
    for row in page.css("p"):
        yield {"sku": row.css("b")[0].text, "price": row.css("i")[0].text}


@pytest.fixture
def shop(job, serve):
    """Gives each page these rows, and syncs."""
    site = serve({})

    def show(*pages):
        site.routes.update({f"/{n}": listing(*rows) for n, rows in enumerate(pages)})
        job.sync([site.url(f"/{n}") for n in range(len(pages))], refresh=True)

    show.site = site
    return show


def changes(job, items, **options):
    return [(c.change, *c.item.values()) for c in job.crawler.changes(items=items, **options)]


def test_an_export_has_each_key_once_and_says_what_it_met(job, shop):
    shop([("a", 1), ("b", 1), ("", 5)], [("a", 1), ("b", 2), ("", 5), ("c", 3)])
    done = job.cli("export", "jsonl", "-", *OPTIONS, "--key=sku")
    assert [(row["sku"], row["price"]) for row in done.lines] == [
        *(("a", "1"), ("b", "1"), ("", "5"), ("", "5"), ("c", "3"))
    ]
    first, second = shop.site.urls(["/0", "/1"])
    conflict = "1 item differs from an earlier one with the same key, and is left out, such as "
    said = [
        f'{conflict}{{"sku":"b"}} on {first} and {second}',
        f"2 items lack the key, and are kept without one, such as one on {first}",
    ]
    assert done.stderr.splitlines() == ["1 item came again, and is there only once", *said]
    assert job.cli("changes", *OPTIONS, "--key=sku").stderr.splitlines() == said
    job.settings["items"] = [{"key": "sku", "match": "/1"}, {"key": "price"}]
    result = job.crawler.export("csv", job.folder / "out", items=Items(handler=handler))
    assert (result.written, result.conflicting, result.without_key) == (6, 1, 1)
    with pytest.raises(UsageError, match="the key 'id' is not one of the fields: sku, price"):
        list(job.crawler.items(Items(FIELDS, key="id")))


def test_an_item_that_moves_is_compared_by_its_key_or_else_as_a_whole(job, shop):
    shop([("a", "1.00"), ("b", "24.00")], [("c", "3.00"), ("d", "4.00")])
    after = job.crawler.status().events
    shop([("new", "9.00"), ("c", "3.00")], [("a", "1.00"), ("b", "19.00")], [("d", "4.00")])
    assert sorted(changes(job, LOOSE, after=after)) == [
        *(("added", "b", "19.00"), ("added", "new", "9.00"), ("removed", "b", "24.00"))
    ]
    rows = sorted(job.crawler.changes(after=after, items=KEYED), key=lambda row: row.change)
    assert [(row.change, row.url[-1], row.fields) for row in rows] == [
        *(("added", "0", None), ("changed", "1", ("price",)))
    ]
    text = job.cli("changes", "--after", after, *OPTIONS, "--key=sku").text
    assert '{"sku":"b","price":"19.00"}\n         price: 24.00 → 19.00\n' in text


def test_two_products_that_trade_their_prices_have_both_changed(job, shop):
    shop([("a", 1)], [("b", 2)])
    shop([("a", 2)], [("b", 1)])
    found = changes(job, Items({"price": "i"}), after=2)
    assert sorted(found) == [("changed", "1"), ("changed", "2")]


def test_a_consumer_that_breaks_off_goes_on_within_a_pass(job, shop):
    shop([(n, 1) for n in "abcde"])
    taken = []
    for _ in range(3):
        rows = job.crawler.changes(items=KEYED, cursor="c")
        taken.append("".join(row.item["sku"] for row in islice(rows, 3)))
        rows.close()
    assert taken == ["abc", "cde", "e"]


def test_a_cursor_needs_no_earlier_body(job, shop):
    job.settings["retention.versions"] = 1
    shop([("a", 1), ("b", 1)])
    assert len(changes(job, KEYED, cursor="c")) == 2
    shop([("a", 1), ("b", 2)])
    job.crawler.gc()
    assert changes(job, KEYED, cursor="c") == [("changed", "b", "2")]


def test_the_changes_of_a_pass_wait_for_its_end(job, shop):
    shop([("a", 1), ("b", 1)], [("c", 1)])
    assert len(changes(job, KEYED, cursor="c")) == 3
    site, go = shop.site, threading.Event()
    site.routes["/0"] = listing(("a", 2))
    site.routes["/1"] = lambda _: go.wait(30) and listing(("b", 1), ("c", 1))
    process = job.start("sync", "--refresh", "--set=fetch.timeout=30s")
    wait_for(lambda: list(job.crawler.changes(after=2)))
    with pytest.warns(UserWarning, match="the pass that is under way"):
        assert changes(job, KEYED, cursor="c") == []
    go.set()
    assert process.wait(30) == 0
    assert changes(job, KEYED, cursor="c") == [("changed", "a", "2")]


@pytest.mark.filterwarnings("ignore:.*key")
def test_the_changes_turn_the_old_export_into_the_new_one(job, shop):
    """Items slide, change, repeat, differ under one key and lack it. Pages come and go."""
    kinds = {"keyed": Items(handler=handler, key="sku"), "loose": Items(handler=handler)}
    chance, pages = random.Random(5), [[] for _ in range(5)]
    copies = {(name, how): Counter() for name in kinds for how in ("cursor", "after", "since")}

    def some_item():
        return chance.choice([*"abcdefghij", ""]), chance.randint(1, 2)

    def applied(copy, rows):
        for row in rows:
            gone = row.item if row.change == "removed" else row.previous_item
            if gone is not None:
                assert copy[json.dumps(gone)] > 0
                copy[json.dumps(gone)] -= 1
            if row.change != "removed":
                copy[json.dumps(row.item)] += 1
        return +copy

    after = 0
    for step in range(9):
        for page in chance.sample(pages, chance.randint(1, 4)):
            moved = page.pop(chance.randrange(len(page))) if page else some_item()
            chance.choice(pages).insert(0, chance.choice([moved, (moved[0], 3), some_item()]))
            page += [some_item()] * (chance.random() < 0.4)
        crawler = job.crawler
        shop(*pages[: chance.randint(3, 5)])
        if step % 3 == 1:  # so that some reads span two passes
            continue
        for name, items in kinds.items():
            exported = Counter(json.dumps({k: r[k] for k in FIELDS}) for r in crawler.items(items))
            since = Selector(since=min(row.event.at for row in crawler.events(after=after)) - 0.001)
            feeds = {
                "cursor": crawler.changes(items=items, cursor=name),
                "after": crawler.changes(items=items, after=after),
                "since": crawler.changes(since, items=items),
            }
            for how, rows in feeds.items():
                assert applied(copies[name, how], rows) == exported, (step, name, how)
            assert applied(Counter(), crawler.changes(items=items)) == exported
        after = crawler.status().events
