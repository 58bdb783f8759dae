"""The functions that a handler's requests may name: those of its own file that are within its reach.

A store holds only their names, so that it can make us run no other code.
"""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from crawler.views.page import Page

Function = Callable[[Page], Any]


class Functions:
    def __init__(self, first: Function) -> None:
        self._first = first

    @cached_property
    def by_name(self) -> dict[str, Function]:
        first: Any = self._first
        while isinstance(first, partial):
            first = first.func
        own = inspect.unwrap(first if inspect.isroutine(first) else first.__call__)
        found = dict(getattr(own, "__globals__", {}))
        if inspect.ismethod(own):
            found |= dict(inspect.getmembers(own.__self__, inspect.ismethod))
        waiting, seen = [own], set()
        while waiting:  # functions that lie within another know each other by their closures
            if inspect.isfunction(each := waiting.pop()) and each not in seen:
                seen.add(each)
                near = inspect.getclosurevars(each).nonlocals if each.__closure__ else {}
                found |= near
                waiting += near.values()
        return {
            name: each
            for name, each in found.items()
            if inspect.isroutine(each) and getattr(each, "__module__", None) == own.__module__
            if not (inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each))
        }

    def name(self, function: Function | None) -> str | None:
        if function is None or function == self._first:
            return None
        for name, each in self.by_name.items():
            if each == function:
                return name
        raise TypeError(
            "a request's handler must be a named function of the same file, and not async; "
            "give it other values in data={...}"
        )

    def named(self, name: str | None) -> Function:
        if name is None:
            return self._first
        if name not in self.by_name:
            raise LookupError(f"the handler's file no longer has the function {name}; sync again")
        return self.by_name[name]
