"""Each expected request is also compared with the one that Chromium sends."""

import re
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.content import forms
from tests.conftest import wait_for
from tests.support.browser import tab  # noqa: F401
from tests.support.site import Reply

URL = "http://a.test/in/page?q=1"
A, B = "<input name=a value=1>", "<input name=b value=2>"
POST = "<form id=f method=post"

# The markup, and the method, target and body of the request for its first form.
CASES = {
    "get": (f"<form action='/to?x=1#y'>{A}{B}</form>", "GET /to?a=1&b=2 "),
    "base": (f"<base href=/b/>{POST} action=to>{A}</form>", "POST /b/to a=1"),
    "no action": (f"<base href=/b/>{POST}>{A}</form>", "POST /in/page?q=1 a=1"),
    "table": (
        f"<table>{POST} action=/><tr><td>{A}<!--</form>--></td></tr>{B}</form></table><input name=c>",
        "POST / b=2&a=1",
    ),
    "closed by its parent": (f"<div>{POST} action=/></div>{A}</form>{B}", "POST / a=1"),
    "closed within a child": (f"{POST} action=/><div>{A}</form>{B}</div>", "POST / a=1&b=2"),
    "nested": (f"{POST} action=/>{A}<form action=/no>{B}</form><input name=c>", "POST / a=1&b=2"),
    "form=": (
        f"<input form=f name=z>{POST} action=/>{A}<input name=n form=g></form><form id=g>{B}"
        "<button form=f name=go value=on></button></form>",
        "POST / z=&a=1&go=on",
    ),
    "formaction": (
        f"<form action=/no>{A}<button type=button name=n></button>"
        "<button formaction=/yes formmethod=POST></button><button name=second></button></form>",
        "POST /yes a=1",
    ),
    "image": (f"{POST} action=/><input type=image name=go>{A}</form>", "POST / go.x=0&go.y=0&a=1"),
    "nameless image": (f"{POST} action=/><input type=image></form>", "POST / x=0&y=0"),
    "left out": (
        f"{POST} action=/><input name=d disabled><fieldset disabled><legend>{A}</legend>{B}</fieldset>"
        f"<template>{B}</template><input type=checkbox name=c><input type=reset name=r><input></form>",
        "POST / a=1",
    ),
    "choices": (
        f"{POST} action=/><input type=checkbox name=c checked><select name=s><option>x<option>y</select>"
        "<input type=radio name=r value=1 checked><input type=radio name=r value=2 checked>"
        "<select name=m multiple><option selected>x<option>y<option selected value=3>z</select></form>",
        "POST / c=on&s=x&r=2&m=x&m=3",
    ),
    "text": (
        f"{POST} action=/ dir=rtl><textarea name=t dirname=d>a\nb *~é</textarea>"
        "<input type=file name=f></form>",
        "POST / t=a%0D%0Ab+*%7E%C3%A9&d=rtl&f=",
    ),
    "accept-charset": (
        f"{POST} action=/ accept-charset='none ISO-8859-1 utf-8'><input name=a value=é€Ж>"
        "<input type=hidden name=_charset_></form>",
        "POST / a=%E9%80%26%231046%3B&_charset_=windows-1252",
    ),
    "shift_jis": (
        f"{POST} action=/ accept-charset=sjis><input name=a value=あ><input type=hidden name=_charset_>",
        "POST / a=%82%A0&_charset_=Shift_JIS",
    ),
    "utf-16": (f"{POST} action=/ accept-charset=utf-16><input name=a value=é>", "POST / a=%C3%A9"),
    "plain": (f"{POST} action=/ enctype=text/plain>{A}{B}</form>", "POST / a=1\r\nb=2\r\n"),
    "multipart": (
        f"{POST} action=/><input name='a\"' value=é><input type=file name=f>"
        "<button formenctype=multipart/form-data></button></form>",
        'POST / --B\r\nContent-Disposition: form-data; name="a%22"\r\n\r\né\r\n'
        '--B\r\nContent-Disposition: form-data; name="f"; filename=""\r\n'
        "Content-Type: application/octet-stream\r\n\r\n\r\n--B--\r\n",
    ),
}
ENTER = """form = document.forms[0];
button = [...document.querySelectorAll('button, input')].find(
    (each) => each.form == form && ['submit', 'image'].includes(each.type));
form.requestSubmit(button)"""


def submitted(markup, fields=(), charset="utf-8"):
    page = forms.read(markup.encode(charset), f"text/html; charset={charset}", URL)
    return forms.submit(page[0], dict(fields))


def shown(method, target, content_type, body):
    boundary = re.search("boundary=(.*)", content_type or "")
    return f"{method} {target} {body.decode().replace(boundary[1] if boundary else 'B', 'B')}"


@pytest.mark.parametrize("case", CASES)
def test_a_form_is_sent_as_the_standard_says(case):
    method, url, content_type, body = submitted(CASES[case][0])
    assert shown(method, url.removeprefix("http://a.test"), content_type, body) == CASES[case][1]


def test_chromium_sends_the_same(serve, tab):  # noqa: F811
    site, sent = serve(default=204), {}
    for case, (markup, _) in CASES.items():
        page = Reply(markup, headers={"Content-Type": "text/html; charset=utf-8"})
        site.routes["/in/page?q=1"] = [page, 204]
        tab.open(site.url("/in/page?q=1"))
        site.log.clear()
        tab.value(ENTER)
        (r,) = wait_for(lambda: [r for r in site.log if r.status and "favicon" not in r.target])
        sent[case] = shown(r.method, r.target, r.headers.get("content-type"), r.body)
    assert sent == {case: request for case, (_, request) in CASES.items()}


def test_fields_take_the_place_of_their_controls():
    markup = f"{POST}><input type=hidden name=c value=0><input type=checkbox name=c value=1>{A}{B}"
    assert submitted(markup, {"new": "x", "a": "y", "c": "1"}).body == b"c=1&a=y&b=2&new=x"


def test_a_field_that_names_a_button_clicks_it():
    markup = f"""{POST}><button name=cancel></button><button name=do value=join></button>
        <button name=do value=enter formaction=/enter></button>"""
    _, url, _, body = submitted(markup, {"do": "enter"})
    assert (url, body) == ("http://a.test/enter", b"do=enter")


def test_the_pages_encoding_is_the_forms():
    assert submitted(f"{POST}>{A}", {"a": "Ж"}, "koi8-r").body == b"a=%F6"


@pytest.mark.parametrize(
    "attribute", ["action=javascript:go()", "action=mailto:a", "method=dialog"]
)
def test_a_form_that_makes_no_request_is_refused(attribute):
    with pytest.raises(forms.FormError, match="only a script"):
        submitted(f"<form {attribute}>{A}")


LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1)


@given(st.dictionaries(LINE, LINE))
def test_any_fields_arrive_as_they_were_given(fields):
    assert dict(parse_qsl(submitted(f"{POST}>", fields).body.decode())) == fields
