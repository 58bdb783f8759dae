"""A page's form, for a handler to send."""

from collections.abc import Callable, Mapping
from typing import Any

from crawler.content import forms
from crawler.model import urls
from crawler.views.request import Request, form_values

_BOX = "input[type=checkbox i]"


class Form:
    def __init__(self, found: list[forms.Form], selector: str) -> None:
        """The first that fits the selector, or that holds or lies within an element that does."""
        for way in (selector, f":has({selector})", f":is({selector}) *"):
            for self._form in found:
                if self._form.element.matches(way):
                    return
        raise LookupError(f"none of the page's {len(found)} forms fits {selector!r}")

    def _values(self, name: str, value: object) -> list[str]:
        boxes = [c for c in self._form.controls if c.attr("name") == name and c.matches(_BOX)]
        if boxes and isinstance(value, bool):
            own = boxes[0].attr("value")
            return ["on" if own is None else own] * value
        return form_values(name, value)

    def request(
        self,
        fields: Mapping[str, Any] | None = None,
        *,
        click: str | bool | None = None,
        data: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        handler: Callable[[Any], object] | None = None,
        key: str | int | None = None,
    ) -> Request:
        """As a browser would send it, with these values filled in."""
        values = {name: self._values(name, value) for name, value in (fields or {}).items()}
        if click is None:  # a postback is sent by a script, and a button would take its place
            click = not any(values.get("__EVENTTARGET", ()))
        try:
            method, url, content_type, body = forms.submit(self._form, values, click=click)
        except forms.FormError as error:
            raise ValueError(f"the page {error}") from None
        own = {"Content-Type": content_type or "", "Origin": urls.origin_of(self._form.url)}
        return Request(
            url,
            method=method,
            body=body if content_type else None,
            headers={**(own if content_type else {}), **(headers or {})},
            data=data,
            handler=handler,
            key=key,
        )
