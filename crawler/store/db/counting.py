"""The totals that let `status` and the queue answer at once.

Whatever changes a URL's state, position or body tells `CounterDeltas`, which adds that up and writes it
as the transaction ends.
"""

from collections import defaultdict
from collections.abc import Iterable

from crawler.model.events import STATES, SUCCESSES
from crawler.schedule.plan import Position, Queue
from crawler.store.db.connection import Connection
from crawler.store.db.json_text import to_json

PERIOD = 300
SHARED_FROM = 10  # URLs with one body
BAD_STATES = tuple(state for state in STATES if state not in ("new", *SUCCESSES, "disallowed"))

TRUE_TOTALS = f"""SELECT state, coalesce(reason, ''), queue,
    CAST(coalesce(due, 0) / {PERIOD} AS INT) * {PERIOD}, count(*), min(coalesce(due, 0))
    FROM urls GROUP BY 1, 2, 3, 4"""

# A host with parked URLs is also due when it is to be probed.
_PLACE_HOSTS = f"""UPDATE hosts SET (queue, due) = (
    SELECT * FROM (
        SELECT * FROM (SELECT queue, due FROM urls WHERE host = hosts.id AND due IS NOT NULL
            ORDER BY queue, due LIMIT 1)
        UNION ALL SELECT iif(hosts.probe_at IS NULL, {Queue.AT_ONCE:d}, {Queue.TIMED:d}),
            coalesce(hosts.probe_at, 0)
        WHERE EXISTS (SELECT 1 FROM urls
            WHERE host = hosts.id AND queue = {Queue.PARKED:d} AND due IS NOT NULL)
    ) ORDER BY queue, due LIMIT 1)"""


class CounterDeltas:
    def __init__(self, db: Connection) -> None:
        self.holders: defaultdict[int, int] = defaultdict(int)  # URLs gained, by body id
        self._db = db
        self._urls: dict[tuple[str, str, int, float], list[float]] = {}  # count and earliest
        self._hosts: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])  # good and bad

    def count(
        self, host: int, state: str, reason: str | None, position: Position, urls: int
    ) -> None:
        """So many more URLs, or with a negative number fewer, stand like this."""
        queue, time = position.queue, position.time
        key = state, reason or "", queue, time // PERIOD * PERIOD
        if (total := self._urls.get(key)) is None:
            self._urls[key] = [urls, time]
        else:
            total[0] += urls
            if time < total[1]:
                total[1] = time
        of_host = self._hosts[host]
        if queue != Queue.DELISTED:
            if state in SUCCESSES:
                of_host[0] += urls
            elif state in BAD_STATES:
                of_host[1] += urls

    def place_hosts(self, ids: Iterable[int]) -> None:
        """Have the positions of these hosts worked out anew, as their probes have changed."""
        for host in ids:
            self._hosts.setdefault(host, [0, 0])

    def save(self, first_new: float) -> None:
        """The bodies from the id `first_new` on had no URL before."""
        db = self._db
        if self._urls:
            db.write_rows(
                """INSERT INTO totals {rows} ON CONFLICT DO UPDATE
                SET urls = urls + excluded.urls, earliest = min(earliest, excluded.earliest)""",
                [(*key, *total) for key, total in self._urls.items()],
            )
            db.execute("DELETE FROM totals WHERE urls = 0")
        if self._hosts:
            db.execute(
                f"""{_PLACE_HOSTS}, good = good + (value ->> 0), bad = bad + (value ->> 1)
                FROM json_each(?) WHERE hosts.id = CAST(key AS INT)""",
                (to_json(self._hosts),),
            )
        if holders := [
            (body, gained)
            for body, gained in self.holders.items()
            if body and gained and (body < first_new or gained >= SHARED_FROM)
        ]:
            db.write_rows(
                """REPLACE INTO shared SELECT column1, coalesce(
                    (SELECT urls + column2 FROM shared WHERE body = column1),
                    (SELECT count(*) FROM urls WHERE body = column1)) FROM ({rows})""",
                holders,
            )
            db.execute(f"DELETE FROM shared WHERE urls < {SHARED_FROM}")


def recount(db: Connection) -> None:
    """Work all totals out from the URLs' rows. The caller forgets this transaction's deltas."""
    db.execute(
        f"""DELETE FROM totals; INSERT INTO totals {TRUE_TOTALS};
        DELETE FROM shared; INSERT INTO shared SELECT body, count(*) FROM urls
            WHERE body IS NOT NULL GROUP BY body HAVING count(*) >= {SHARED_FROM};
        {_PLACE_HOSTS}, good = 0, bad = 0;
        UPDATE hosts SET good = counted.good, bad = counted.bad FROM (
            SELECT host, sum(state IN {SUCCESSES}) AS good, sum(state IN {BAD_STATES}) AS bad
            FROM urls WHERE NOT delisted GROUP BY host) AS counted WHERE id = host"""
    )
