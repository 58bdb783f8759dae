"""The program of a fetcher process. It lives exactly as long as its socket to the crawler."""

import asyncio
import os
import socket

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
    tune_interpreter()
    uvloop.run(_serve(connection))
