"""Events and histories come back from their rows as they went in, and the rows are small."""

import random
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crawler.lists.rows import Row
from crawler.model import events as model
from crawler.model.events import Fetched, Hop
from crawler.model.history import replay
from crawler.model.losses import Sketch
from crawler.model.settings import Settings
from crawler.schedule.plan import Policy
from crawler.store.db import codec, counting, dates, schema
from crawler.store.db.layout import Layout
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import records
from crawler.store.write import recorder, sources
from tests.support import nginx
from tests.support.site import Reply

TIMES = st.floats(1e9, 4e9)
DATES = st.integers(-(10**9), 10**10).map(lambda time: formatdate(time, usegmt=True))
# A wrong weekday, a leap second, and digits that only Python takes for digits.
NEAR_DATES = [
    "Mon, 01 Jan 2027 10:00:00 GMT",
    "Fri, 01 Jan 2027 23:59:60 GMT",
    "Fri, \u0660\u0661 Jan 2027 10:00:00 GMT",
    "Fri,  1 Jan 2027 10:00:00 GMT",
    "Fri, 01 anF 2027 10:00:00 GMT",
]
NONCES = st.builds(
    "default-src 'self'; script-src 'nonce-{}' https://cdn.test; img-src * data: blob:{}".format,
    st.text("ab1", max_size=3),
    st.sampled_from(["", ";"]),
)
VALUES = (
    st.sampled_from(["", "5", "None", "{0}", "}{", "a: b", '"1"', *NEAR_DATES])
    | DATES
    | NONCES
    | st.text(max_size=8)
)
NAMES = st.sampled_from(["Date", "ETag", "etag", "Last-Modified", "Content-Length", "X", "{1}"])
HEADERS = (
    st.lists(st.builds("{}: {}\r\n".format, NAMES, VALUES), max_size=4).map("".join) | st.text()
)
HASHES = st.sampled_from(["0" * 64, "0" * 63 + "1", "ab" * 32])
SKETCHES = st.sampled_from([str(Sketch.of_words("", "", words)) for words in ("a", "xyz")])
HOPS = st.builds(Hop, st.sampled_from(["http://a.test/", ""]), st.just(302), HEADERS)


def optional(values):
    return st.none() | values


def observations(kind, **own):
    return st.builds(
        kind,
        at=TIMES,
        reason=st.sampled_from([None, *model.REASONS[kind.kind]]),
        status=optional(st.integers(0, 999)),
        detail=optional(st.text(max_size=5)),
        attempt=st.integers(1, 2),
        elapsed_ms=optional(st.integers(0, 10**7)),
        sha256=st.none() if kind is model.Disallowed else optional(HASHES),
        size=optional(st.sampled_from([0, 5, 2**40])),
        content_type=optional(VALUES),
        headers=optional(HEADERS),
        etag=optional(VALUES),
        last_modified=optional(VALUES),
        final_url=optional(st.just("http://b.test/")),
        loss=optional(SKETCHES),
        shared=st.booleans(),
        redirects=st.lists(HOPS, max_size=2).map(tuple),
        opt_outs=st.sampled_from([(), ("noai", "noindex")]),
        checksum=optional(st.just("md5:00")),
        blame=st.sampled_from(["url", "host", "us"]),
        retry_at=optional(TIMES),
        round_open=st.booleans(),
        note=optional(st.just("a note")),
        **own,
    )


EVENTS = st.one_of(
    *map(observations, (Fetched, model.Unchanged, model.Unavailable, model.Deferred)),
    *map(observations, (model.Rejected, model.Quarantined)),
    observations(model.Failed, spent=st.booleans()),
    observations(model.Disallowed, access=optional(st.just("abc"))),
    st.builds(model.Delisted, at=TIMES),
    st.builds(model.Relisted, at=TIMES),
    st.builds(model.Doubted, at=TIMES, loss=SKETCHES, shared=st.booleans(), since=optional(TIMES)),
    st.builds(model.Discounted, at=TIMES, since=TIMES),
    st.builds(
        model.Corrected,
        at=TIMES,
        sha256=HASHES,
        reason=optional(st.just("placeholder")),
        by=st.sampled_from(["crawler", "user"]),
    ),
)


def in_memory():
    db = WritingDatabase(Layout(Path("unused")), ":memory:")
    db.execute(schema.TABLES + schema.WRITER_TABLES)
    return closing(db)


def stored_again(db, events):
    with db.transaction():
        codec.write(db, [codec.Logged(n, 1, None, 1, e, 1) for n, e in enumerate(events, 1)])
    return list(codec.at(db, range(1, len(events) + 1)).values())


@settings(max_examples=80)
@given(st.lists(EVENTS, max_size=6))
def test_events_come_back_to_the_byte(events):
    with in_memory() as db:
        again = stored_again(db, events)
    assert (again, repr(again)) == (events, repr(events))  # which tells 1 from 1.0


@settings(max_examples=100)
@given(st.lists(NAMES, max_size=3), st.lists(st.lists(VALUES, min_size=3), max_size=6))
@example(["X"], [["a " * 30], ["a " * 31], ["a " * 20], ["b" + "a " * 30], [""]])
def test_a_hosts_headers_come_back_however_they_vary(names, responses):
    texts = ["".join(map("{}: {}\r\n".format, names, values)) for values in responses]
    with in_memory() as db:
        again = stored_again(db, [Fetched(at=1.0, headers=text, etag='"1"') for text in texts])
    assert [event.headers for event in again] == texts


@settings(max_examples=60)
@given(st.lists(EVENTS, min_size=1, max_size=6))
def test_a_urls_row_gives_back_its_history_and_the_totals_agree(events):
    with in_memory() as db:
        log = recorder.Recorder(db, 1, Policy.of(Settings(), frozenset(), daemon=True))
        with db.transaction():
            sources.add_rows(log, 1, 0, 0, [Row("http://a.test/", "http://a.test", None)], 0)
        story = []
        for event in events:
            with db.transaction():
                entries = log.entries([1])
                if isinstance(event, model.Observation):
                    added = entries.observe(entries.by_id[1], event)
                else:
                    entries.append(entries.by_id[1], event)
                    added = [event]
                entries.save()
            story += [(seq, 1, e) for seq, e in enumerate(added, len(story) + 1)]
            assert records.load(db, [1])[1].history == replay(story)
        kept = (
            [row[:5] for row in db.execute("SELECT * FROM totals")],
            db.execute("SELECT * FROM hosts"),
        )
        counting.recount(db)
        assert kept == (
            [row[:5] for row in db.execute("SELECT * FROM totals")],
            db.execute("SELECT * FROM hosts"),
        )


@given(st.integers(-(10**9), 10**11))
def test_a_date_is_kept_as_its_unix_time(time):
    text = formatdate(time, usegmt=True)
    with in_memory() as db:
        assert db.value(f"SELECT {dates.unpacked('?1')}", (time,)) == text
    assert (dates.pack(text), dates.unpack(time)) == (time, text)


def test_a_template_of_a_transaction_that_failed_is_not_relied_on():
    event = Fetched(at=1.0, headers="Server: x\r\n")
    with in_memory() as db:
        with pytest.raises(KeyError), db.transaction():  # noqa: PT012
            codec.write(db, [codec.Logged(1, 1, None, 1, event, 1)])
            raise KeyError
        assert stored_again(db, [event]) == [event]


def used_bytes(db):
    return db.value("SELECT sum(pgsize) FROM dbstat")


def test_a_cdns_headers_cost_only_what_differs_between_requests():
    chance, count = random.Random(1), 2000
    policy = "; ".join(f"{kind}-src 'self' https://{kind}.cdn.test" for kind in "abcdefghijklmn")
    events = [
        Fetched(
            at=1.8e9 + n,
            status=200,
            content_type="text/html",
            headers=f"Date: {formatdate(1.8e9 + n, usegmt=True)}\r\nContent-Type: text/html\r\n"
            f"Server: cdn\r\nAge: {chance.randrange(9999)}\r\nVary: Accept\r\nVary: Origin\r\n"
            f"X-Cache: {chance.choice(['HIT', 'MISS'])}\r\nCF-RAY: {chance.randbytes(8).hex()}-AMS\r\n"
            f"Content-Security-Policy: {policy} 'nonce-{chance.randbytes(12).hex()}'; {policy}\r\n"
            "Strict-Transport-Security: max-age=31536000; includeSubDomains; preload\r\n",
        )
        for n in range(count)
    ]
    with in_memory() as db:
        empty = used_bytes(db)
        assert stored_again(db, events) == events
        assert len(events[0].headers) > 1200
        assert (used_bytes(db) - empty) / count < 130


def test_a_header_that_varies_is_learned_from_an_earlier_run(job, serve):
    chance = random.Random(1)
    site = serve(default=lambda _: Reply("x", headers={"X-Trace": chance.randbytes(8).hex()}))
    counts = []
    for _ in range(4):
        job.sync([site.url("/a")], refresh=True)
        with job.crawler.reading() as db:
            counts.append(db.value("SELECT count(*) FROM templates"))
    assert counts == [1, 2, 2, 2]


@pytest.mark.skipif(nginx.PROGRAM is None, reason="needs nginx")
def test_the_index_takes_450_bytes_for_a_fetched_url_and_100_for_a_304(job, tmp_path):
    count, chance, www = 4000, random.Random(1), tmp_path / "www"
    (www / "images").mkdir(parents=True)
    names = [f"/images/{chance.randbytes(13).hex()}.png" for _ in range(count)]
    for name in names:
        (www / name[1:]).write_bytes(chance.randbytes(300))

    def used():
        with job.crawler.reading() as db:
            return used_bytes(db)

    with nginx.Nginx(www, tmp_path) as server:
        urls = [server.url(name) for name in names]
        job.sync(urls[:1])
        sizes = [used()]
        assert job.sync(urls).fetched == count - 1
        sizes.append(used())
        assert job.sync(refresh=True).unchanged == count
        sizes.append(used())
    assert (len(urls[0]), job.events(urls[0])[-1].status) == (60, 304)
    assert (sizes[1] - sizes[0]) / count <= 450
    assert (sizes[2] - sizes[1]) / count <= 100
