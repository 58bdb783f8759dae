"""Why a page that was rendered may still lack what a browser would show. The first is named."""

from collections.abc import Collection

_DOUBTS = {
    "selector": "render.wait_for matched nothing",
    "stream": "it listens to a WebSocket or an event stream, which is not opened",
    "method": "it sent a request that is neither GET nor POST, which is not made",
    "service_worker": "its service worker did not get all the files that it asked for",
    "end": "it had not stopped growing",
    "busy": "it was still waiting for the browser",
    "poll": "it kept asking for the same data, and at last got no answer",
    "picture": "it measured a picture that is not fetched",
    "media": "it waits for a video, a sound or another file that is not fetched",
    "webgl": "it draws with WebGL, which is off",
    "frame": "it listens for messages, and has a frame that is not loaded",
    "blank": "its scripts gave it no text",
}


def first_of(names: Collection[object]) -> str | None:
    return next((doubt for name, doubt in _DOUBTS.items() if name in names), None)
