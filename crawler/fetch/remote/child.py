"""The program of a fetcher process. It lives exactly as long as its socket to the crawler."""

import asyncio
import os
import select
import signal
import socket
import sys

import uvloop

from crawler.fetch.remote import wire
from crawler.fetch.remote.server import Server
from crawler.startup import tune_interpreter


async def _serve(connection: socket.socket) -> None:
    server = Server(lambda reply: channel.outgoing.send(reply))
    # Whatever was not taken is still due, so there is nothing to save on the way out.
    channel: wire.Channel = wire.Channel(wire.Call, server.receive, lambda: os._exit(0))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, connection)
    await asyncio.Event().wait()


def serve(connection: socket.socket) -> None:
    select.select([connection], [], [])  # a spare may never be needed
    tune_interpreter()
    uvloop.run(_serve(connection))


def main() -> None:
    # A signal to the whole group is the crawler's to act on: it still needs our last batch.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    serve(socket.socket(fileno=int(sys.argv[1])))
