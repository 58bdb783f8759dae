import json
import sys
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters

from crawler import mcp_server
from crawler.cli.main import main
from crawler.store.db.lock import write_lock
from tests.support.manual import prose
from tests.support.site import html

LARGEST = 24_000


def chapter(number):
    text = "".join(f'<p>"{prose((number, n))}" \\ é' for n in range(20))
    return f"<h2 id=c{number}>Chapter {number}</h2>{text}<h3>Notes {number}</h3><p>Kiwi{number} ripens."


async def test_an_assistant_searches_and_reads(job, serve):
    site = serve({"/book": html("<title>Book</title>" + "".join(map(chapter, range(8))))})
    site.routes["/news"] = [html("<p>It rains."), html("<p>It snows.")]
    site.routes["/noise"] = [html("<p>Calm.<!-- 1 -->"), html("<p>Calm.<!-- 2 -->")]
    site.routes["/gone"] = [html("<p>Dodo."), 410]
    site.routes |= {f"/{n}": html(f"<p>Many {prose(n, 130)}") for n in range(30)}
    await job.crawler.sync_async(job.list(site.urls()))
    await job.crawler.sync_async(refresh=True)
    requests, book = len(site.log), site.url("/book")
    command, *args = job.command("mcp")
    strays = []

    async def note(message):
        strays.append(message)

    server = StdioServerParameters(command=command, args=args)
    async with Client(server, message_handler=note) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            ((text,),) = [[each.text for each in result.content]]
            assert len(text) <= LARGEST
            if result.is_error and "again shortly" in text:
                return await call(tool, **arguments)
            return text if result.is_error else json.loads(text)

        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["search", "read", "changes", "status"]
        assert all(f"{LARGEST:,}" in tool.description for tool in tools)

        (passage,) = (await call("search", query='"kiwi3 ripens"'))["passages"]
        assert (passage["anchor_url"], passage["snippet"]) == (f"{book}#c3", "Kiwi3 ripens.")
        many = await call("search", query="many", limit=1000)
        assert 0 < many["left_out_for_size"] == 30 - len(many["passages"])

        parts = [await call("read", url=book)]
        while offset := parts[-1]["next_offset"]:
            parts.append(await call("read", url=book, offset=offset))
        whole = job.crawler.body(book, view="markdown").decode()
        assert len(parts) > 2
        assert "".join(part["text"] for part in parts) + "\n" == whole
        assert parts[0]["sections"][:2] == ["Chapter 0", "Notes 0"]
        assert parts[-1]["fetched_at"] == passage["fetched_at"]
        third = whole[whole.index("## Chapter 3") : whole.index("\n\n## Chapter 4")]
        assert (await call("read", url=passage["anchor_url"]))["text"] == third
        assert (await call("read", url=book, section="chapter 3"))["text"] == third

        for arguments, cause in (
            ({"url": book, "section": "Epilogue"}, "Chapter 7"),
            ({"url": book, "offset": -1}, "from 0 to"),
            ({"url": site.url("/gone")}, "it is unavailable"),
            ({"url": site.url("/unknown")}, "does not know"),
            ({"url": (job.folder / "urls.txt").as_uri()}, "is not a URL"),
            ({"url": "x" * 50_000}, "xxx"),
        ):
            assert cause in await call("read", **arguments)

        rows = (await call("changes", since="1h"))["changes"]
        later = {row["url"]: row for row in rows if row["change"] != "added"}
        assert later.keys() == {site.url("/news"), site.url("/gone")}
        assert "+It snows." in later[site.url("/news")]["diff"]
        assert (await call("changes", since="2999-01-01"))["changes"] == []
        assert "neither like" in await call("changes", since="soon")
        assert (await call("status"))["urls"] == 34
    assert (strays, len(site.log)) == ([], requests)


@pytest.mark.parametrize(("hidden", "cause"), [(True, "needs the mcp extra"), (False, "no store")])
def test_what_is_missing_is_named(job, monkeypatch, capsys, hidden, cause):
    if hidden:
        monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    assert main(["mcp", "--store", str(job.store)]) == 2
    printed = capsys.readouterr()
    assert (printed.out, cause in printed.err) == ("", True)


async def test_a_slow_search_says_so_and_goes_on(job, serve, monkeypatch):
    await job.crawler.sync_async(job.list(serve({"/a": html("Kiwi.")}).urls()))
    monkeypatch.setattr(mcp_server, "WAIT", 0.05)
    (job.store / "search/all").mkdir(parents=True)
    with closing(mcp_server.Tools(job.crawler, print)) as tools:
        async with Client(mcp_server.server_of(tools)) as client:

            async def answer_with(words):
                while True:
                    result = await client.call_tool("search", {"query": "kiwi"})
                    if words in (text := result.content[0].text):
                        return text
                    assert "ask the same again" in text

            with write_lock(job.store / "search/all/lock"):  # as another search would
                await answer_with("the search index is 0% built")
            assert json.loads(await answer_with("passages"))["passages"][0]["snippet"] == "Kiwi."
