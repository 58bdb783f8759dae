"""A user's function of a `Page`: loading it, calling it, and checking what it yields.

A file is loaded only when a command or a config names it, never because a store does. The crawler
loads it once to check it, and each worker loads it again, so that each has its own files and databases.
"""

import atexit
import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from functools import lru_cache, partial
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from crawler.errors import UsageError
from crawler.model import urls
from crawler.model.requests import Yielded
from crawler.model.settings import handler_name
from crawler.model.visit import HandlerFailure
from crawler.views.functions import Function, Functions
from crawler.views.page import Page
from crawler.views.request import Request, type_with_advice

_PACKAGE = str(Path(__file__).parent.parent) + "/"


class HandlerResult(NamedTuple):
    """What was yielded, up to a failure if there was one."""

    items: list[dict[str, Any]]
    requests: list[Yielded]
    failure: HandlerFailure | None


class _InFile(msgspec.Struct, frozen=True):
    """A function of a loaded file, in a form that can be sent to a worker."""

    file: str
    code: bytes  # as it was checked, whatever has become of the file
    module: str
    name: str

    def load_in_worker(self) -> None:
        # A worker ends without Python's own cleanup, which would close the module's files.
        atexit.register(lambda: vars(sys.modules[self.module]).clear())
        _module(self.file, self.code, self.module)


class Handler(NamedTuple):
    name: str  # as a store remembers it
    version: str  # changes with its code
    function: Functions | _InFile

    @property
    def is_from_file(self) -> bool:
        """If so it runs in the pool, and otherwise in a thread."""
        return isinstance(self.function, _InFile)

    def has(self, function: str) -> bool:
        return function in self._functions().by_name

    def _functions(self) -> Functions:
        return _loaded(self.function) if isinstance(self.function, _InFile) else self.function

    def call(self, page: Page, function: str | None = None) -> HandlerResult:
        """`function` names another of its file, which a request has chosen."""
        items: list[dict[str, Any]] = []
        links: list[Yielded] = []
        try:
            own = self._functions()
            for value in _values(own.named(function)(page)):
                if isinstance(value, Mapping):
                    items.append(msgspec.json.decode(_encode(dict(value))))
                elif isinstance(value, str):
                    with suppress(urls.InvalidUrlError):  # such as mailto:, as among links
                        links.append(Yielded(urls.resolve(page.base_url, str(value))))
                elif isinstance(value, Request):
                    with suppress(urls.UnsupportedSchemeError):
                        links.append(value.yielded_by(page.base_url, own.name(value.handler)))
                elif value is not None:
                    kind = type(value).__name__
                    raise TypeError(
                        f"a handler yields dicts (items), strings (URLs) and Requests, not {kind}"
                    )
            _check_keys(links)
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError) and self.is_from_file:
                raise  # for the pool, which names the limit and replaces the worker
            return HandlerResult(items, links, _failure(page.url, error))
        return HandlerResult(items, links, None)


@lru_cache(maxsize=16)
def _loaded(handler: _InFile) -> Functions:
    return Functions(getattr(_module(handler.file, handler.code, handler.module), handler.name))


def _check_keys(yielded: list[Yielded]) -> None:
    bodies: dict[str, bytes] = {}
    for each in yielded:
        if each.payload and bodies.setdefault(each.url, each.payload.body) != each.payload.body:
            raise ValueError(f"two requests with different bodies have one key: {each.url}")


def _values(returned: Any) -> Iterable[Any]:
    is_many = isinstance(returned, Iterable) and not isinstance(returned, Mapping | str | bytes)
    return returned if is_many else [returned]


def _as_plain(value: object) -> object:
    if isinstance(value, str | PurePath):  # XPath gives a subclass of str
        return "".join(str(value))
    raise TypeError(f"an item can't hold a value of the type {type_with_advice(value)}")


_encode = msgspec.json.Encoder(enc_hook=_as_plain).encode


def _failure(url: str, error: BaseException) -> HandlerFailure:
    """The traceback begins in the user's code."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    whole = "".join(traceback.format_exception(type(error), error, frames))
    last = traceback.format_exception_only(error)[-1].strip()
    return HandlerFailure(url, *(t.encode(errors="replace").decode() for t in (last[:500], whole)))


def load(handler: str | Function) -> Handler:
    """From `FILE.py:FUNCTION`, or from a callable. Raises UsageError."""
    name = handler_name(handler)
    if not isinstance(handler, str):
        return Handler(name, _version_of(_checked(name, handler)), Functions(handler))
    file, _, function = name.rpartition(":")
    try:
        code = Path(file).read_bytes()
    except OSError as error:
        raise UsageError(f"can't read the handler's file {file}: {error.strerror}") from None
    version = _digest(code)
    module = _module(
        file, code, f"crawler_handler_{_digest(file.encode(errors='replace'))}_{version}"
    )
    if not hasattr(module, function):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        raise UsageError(f"{file} has no function {function}; it has: {', '.join(own) or 'none'}")
    _checked(name, getattr(module, function))
    return Handler(name, version, _InFile(file, code, module.__name__, function))


def loaders(handlers: Iterable[Handler]) -> list[Callable[[], None]]:
    """For a pool's `prepare`, so that loading counts against no page's limits."""
    return [h.function.load_in_worker for h in handlers if isinstance(h.function, _InFile)]


def _module(file: str, code: bytes, name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.append(folder)  # last, so that no file there hides a module of ours
    try:
        with redirect_stdout(sys.stderr):  # our stdout may be an export
            exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"can't load {file}{place}: {type(error).__name__}: {error}") from None
    return module


def _checked(name: str, function: Any) -> Function:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"the handler {name} is async; write it as a plain function")
    try:
        with suppress(ValueError):  # some built-in callables have no signature
            inspect.signature(function).bind(None)
    except TypeError:
        raise UsageError(f"the handler {name} must be a function of one page") from None
    return function  # type: ignore[no-any-return]


def _version_of(function: Any) -> str:
    """That of the file in which it is written, or without one that of its own code."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    code = code or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return ""
    try:
        return _digest(Path(code.co_filename).read_bytes())
    except OSError:
        return _digest(code.co_code + ascii((code.co_names, code.co_consts)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
