"""The least that an aiohttp client can do: read and hash each body, and keep none.

Arguments: LIST CA_FILE CONCURRENCY PER_HOST
"""

import asyncio
import hashlib
import ssl
import sys
from pathlib import Path

import aiohttp
import uvloop


async def main(url_list: str, ca_file: str, concurrency: str, per_host: str) -> None:
    urls = iter(Path(url_list).read_text().split())
    digests = []
    connector = aiohttp.TCPConnector(
        limit=0, limit_per_host=int(per_host), ssl=ssl.create_default_context(cafile=ca_file)
    )

    async def work(session: aiohttp.ClientSession) -> None:
        for url in urls:
            async with session.get(url) as response:
                body = await response.read()
            if response.status == 200:
                digests.append(hashlib.sha256(body).hexdigest())

    no_cookies = aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(connector=connector, cookie_jar=no_cookies) as session:
        await asyncio.gather(*(work(session) for _ in range(int(concurrency))))
    Path("digests.txt").write_text("\n".join(digests))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
