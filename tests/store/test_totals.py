"""What the store's totals say of the time ahead."""

from itertools import pairwise

from crawler.schedule.plan import Position
from crawler.store.query.totals import totals


def test_the_next_due_time_is_exact_while_others_are_due(job, serve):
    job.settings["revisit"] = {"fetched": "10s"}
    job.sync(serve(default="x").urls(["/a", "/b", "/c"]))
    with job.crawler.reading() as db:
        times = [due for (due,) in db.execute("SELECT DISTINCT due FROM urls ORDER BY 1")]
        assert len(times) > 1
        for now, following in pairwise(times):
            assert totals(db, Position.at(now)).next_due == {
                ("fetched", None): Position.at(following)
            }
