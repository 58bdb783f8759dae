from hypothesis import given
from hypothesis import strategies as st

from crawler.schedule.parts import belongs
from tests.conftest import Job


@given(st.from_regex(r"[a-z]{1,9}\.test", fullmatch=True), st.integers(1, 40))
def test_each_host_falls_in_one_part_whatever_its_scheme_or_port(name, count):
    def parts(origin):
        return [k for k in range(1, count + 1) if belongs(origin, f"{k}/{count}")]

    assert len(parts(f"http://{name}")) == 1
    assert parts(f"http://{name}") == parts(f"https://{name}:8443")


def test_parts_cover_a_list_exactly_once_and_a_store_keeps_its_part(job, serve):
    sites = [serve(default="x", address=f"127.0.0.{n}") for n in range(1, 13)]
    listed = job.list([site.url(f"/{n}") for site in sites for n in range(3)])
    counts = []
    for number in (1, 2, 3):
        part = Job(job.folder / str(number))
        part.folder.mkdir()
        planned = part.cli("plan", listed, "--part", f"{number}/3", "--json").json["due"]
        counts.append(part.cli("sync", listed, "--part", f"{number}/3", "--json").json["fetched"])
        assert planned == counts[-1]

    assert all(counts)
    assert [sorted(site.targets) for site in sites] == [["/0", "/1", "/2"]] * 12
    listed.write_text(listed.read_text() + "\n")
    assert part.sync().skipped == counts[-1]
    refused = part.cli("sync", "--part", "1/3")
    assert (refused.code, "holds part 3/3" in refused.stderr) == (2, True)
    assert job.cli("sync", listed, "--part", "4/3").code == 2
