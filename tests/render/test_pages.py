"""What a page gives in a real browser, and what it asks for."""

import time

import pytest

from crawler.model.page_requests import PageResponse
from tests.render.conftest import HOME, Slow, answer, shell

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROUTES = {
    "/text": "text",
    "/large": "x" * 3_000_000,
    "/poll": "nothing new",
    "/module.js": "export default 'text'",
    "/worker.js": "onmessage = () => fetch('/text').then((r) => r.text()).then(postMessage)",
    "/next.html": shell("setTimeout(() => get('/text').then(show), 9000)"),
    "/moved": answer("", status=302, Location="/text"),
    "/file.zip": answer("PK", "application/zip"),
}
LOAD = "get('/text').then(show)"
TALL = "app.style.paddingTop = '9000px';"
SCRIPTS = {
    "a fetch": LOAD,
    "a redirected fetch": "get('/moved').then(show)",
    "a blocking request": """const r = new XMLHttpRequest(); r.open('GET', '/text', false);
        r.send(); show(r.responseText)""",
    "a module": "import('/module.js').then((m) => show(m.default))",
    "a late timer": f"app.append('Some words are here already'); setTimeout(() => {LOAD}, 8000)",
    "a very late timer": f"setTimeout(() => {LOAD}, 25000)",
    "an endless poll": f"""setInterval(() => get('/poll?' + Date.now()), 20);
        setTimeout(() => {LOAD}, 3000)""",
    "a poll with no pause": f"""(async () => {{ for (;;) await get('/poll') }})();
        setTimeout(() => {LOAD}, 3000)""",
    "an unread answer": f"fetch('/large'); fetch('/nothing'); setTimeout(() => {LOAD}, 3000)",
    "an endless animation": f"""(function draw() {{ requestAnimationFrame(draw) }})();
        requestAnimationFrame(() => requestIdleCallback(() => {LOAD}))""",
    "endless messages": f"""onmessage = () => postMessage(''); postMessage('');
        setTimeout(() => {LOAD}, 500)""",
    "a busy wait": f"for (const end = Date.now() + 200; Date.now() < end; ); {LOAD}",
    "dialogs": f"alert(1); confirm(2); prompt(3); print(); onbeforeunload = () => 'stay'; {LOAD}",
    "a redirect": "setTimeout(() => location.replace('/next.html'), 3000)",
    "a redirect to a download": f"{LOAD}.then(() => (location = '/file.zip'))",
    "a worker": """const w = new Worker('/worker.js'); w.onmessage = (e) => show(e.data);
        w.postMessage('')""",
    "a database": f"indexedDB.open('x').onsuccess = () => {LOAD}",
    "a closed shadow root": """customElements.define('x-y', class extends HTMLElement { constructor() {
            super();
            this.attachShadow({mode: 'closed'}).innerHTML = '<p>te<slot></slot></p>' } });
        app.outerHTML = '<x-y>xt<p slot=none>not shown</p></x-y>'""",
    "an observer": f"""{TALL} new IntersectionObserver(([entry], observer) => {{
        if (entry.isIntersecting) observer.disconnect(), {LOAD}
    }}).observe(document.body.appendChild(document.createElement('hr')))""",
    "a measurement": f"new ResizeObserver(([e]) => e.contentRect.width && {LOAD}).observe(app)",
    "scrolling": f"""{TALL} addEventListener('scroll', () => {{
        if (scrollY + innerHeight > 8900 && !window.done) window.done = {LOAD} }})""",
    "half a surrogate pair": f"alert('\\ud800'); document.title = '\\ud800'; {LOAD}",
}


@pytest.mark.parametrize("case", SCRIPTS)
async def test_the_text_comes_despite(stage, case):
    assert await stage.render(shell(SCRIPTS[case]), ROUTES) == ["text"]
    assert len(stage.asked) < 25


async def test_a_list_that_grows_on_scrolling_is_read_to_its_end_or_to_a_limit(stage):
    script = """let page = 0; const end = document.body.appendChild(document.createElement('hr'));
        new IntersectionObserver(([entry]) => {
            if (entry.isIntersecting && page < LAST) get('/items?' + ++page).then(show)
        }).observe(end)"""
    routes = {"/items": lambda request: request.url.partition("?")[2]}
    assert await stage.render(shell(script.replace("LAST", "5")), routes) == list("12345")
    assert len(await stage.render(shell(script.replace("LAST", "1e9")), routes)) == 20


async def test_many_requests_in_turn_are_no_poll(stage):
    script = "(async () => { for (let n = 0; n < 40; n++) show(await get('/item?' + n)) })()"
    assert len(await stage.render(shell(script), {"/item": "item"})) == 40


async def test_a_hanging_request_is_cut_and_a_wait_for_its_turn_is_not(own_stage):
    stage = own_stage(timeout=3)
    script = "get('/hangs'); setTimeout(() => get('/queued').then(show), 100)"
    routes = {"/hangs": Slow("", takes=100), "/queued": Slow("text", queued=2)}
    assert await stage.render(shell(script), routes) == ["text"]
    assert stage.traffic.failed == {f"{HOME}/hangs": "timeout"}


async def test_a_selector_is_waited_for(own_stage):
    stage = own_stage(wait_for="p")
    script = "app.append('Some words are here already'); setTimeout(() => show('late'), 50000)"
    assert await stage.render(shell(script)) == ["late"]
    assert not stage.dom.is_awaited
    assert await stage.render(shell("")) == []
    assert stage.dom.is_awaited


async def test_only_what_can_add_text_is_fetched(stage):
    body = """<div id=app>text</div><link rel=stylesheet href=/a.css><link rel=icon href=/i.ico>
        <link rel=prefetch href=/later.js><link rel=manifest href=/m.json><img src=/a.png>
        <video src=/a.mp4 autoplay></video><iframe src=/frame.html></iframe>
        <object data=/a.pdf></object><a id=file href=/a.zip download></a>"""
    script = """navigator.sendBeacon('/beacon'); new EventSource('/events'); file.click();
        new FontFace('f', 'url(/a.woff2)').load(); open('/popup');
        fetch('/put', {method: 'PUT'}); fetch('/post', {method: 'POST', body: new Uint8Array([255, 0])})"""
    await stage.render(shell(script, body), {"/a.css": "p {}", "/post": "ok"})
    assert sorted(stage.paths) == ["/a.css", "/post"]
    assert [(r.body, r.has_credentials) for r in stage.asked if r.method == "POST"] == [
        (b"\xff\0", False)
    ]
    assert stage.traffic.kept_out == {f"{HOME}/put": "method"}


async def test_another_origin_keeps_the_protection_of_cors(stage):
    script = """get('http://api.test/closed').then(show, () => show('refused')).then(() =>
        get('http://api.test/open', {headers: {'X-Key': '1'}})).then(show)"""
    allowed = answer("open", Access_Control_Allow_Origin="*", Access_Control_Allow_Headers="*")
    routes = {"http://api.test/closed": "secret", "http://api.test/open": allowed}
    assert await stage.render(shell(script), routes) == ["refused", "open"]
    assert [request.method for request in stage.asked] == ["GET", "OPTIONS", "GET"]


async def test_a_page_that_a_script_leads_to_elsewhere_gets_no_grants(stage):
    routes = {"http://other.test/a.html": shell(f"show('there'); fetch('{HOME}/private')")}
    assert await stage.render(shell("location = 'http://other.test/a.html'"), routes) == ["there"]
    assert stage.dom.url == "http://other.test/a.html"
    assert (stage.paths[1], stage.asked[1].page) == ("/private", None)
    assert not stage.asked[1].has_credentials


async def test_a_loop_of_redirects_ends(stage):
    page = shell("show('text'); location = '/again.html?' + Date.now()")
    await stage.render(page, {"/again.html": page})
    assert "redirect_loop" in stage.traffic.failed.values()


async def test_each_hash_route_is_loaded_anew(stage):
    for route in ("#/a", "#/b", "#!/b"):
        assert await stage.render(shell("show(location.hash)"), url=f"{HOME}/{route}") == [route]


@pytest.mark.parametrize("more", ["setInterval(store, 1)", "indexedDB.open('db')"])
async def test_a_page_finds_nothing_of_the_one_before_it(stage, more):
    store = """const store = () => { localStorage.a = sessionStorage.a = name = 'x';
        document.cookie = 'a=b'; history.pushState(1, '') };
        store(); onpagehide = onbeforeunload = store; fetch('/cookie');
        fetch('http://api.test/cookie', {credentials: 'include'})"""
    look = """indexedDB.databases().then((all) => show(JSON.stringify([localStorage.length,
        sessionStorage.length, name, document.cookie, all, history.state, document.referrer,
        history.length, Math.random()])));
        document.title = Date.now();
        fetch('/text'); fetch('http://api.test/', {credentials: 'include'})"""
    cookie = answer("", Set_Cookie="c=d; HttpOnly")
    routes = {"/cookie": cookie, "http://api.test/cookie": cookie}
    fresh = await stage.render(shell(look), url=f"http://fresh{len(more)}.test/")
    await stage.render(shell(f"{store}; {more}"), routes, url=f"{HOME}/before")
    assert await stage.render(shell(look)) == fresh != []
    assert not [name for r in stage.asked for name, _ in r.headers if name.lower() == "cookie"]
    shown = int(stage.dom.html.split(b"<title>")[1].split(b"<")[0]) / 1000
    assert time.time() - 10 < shown <= time.time() + 0.1


async def test_a_page_keeps_its_own_cookies_while_it_runs(stage):
    routes = {
        "/login": answer("", Set_Cookie="c=d"),
        "/me": lambda request: dict(request.headers)["Cookie"],
    }
    script = "get('/login').then(() => get('/me')).then(show)"
    assert await stage.render(shell(script), routes) == ["c=d"]


async def test_the_dom_is_utf_8_and_has_no_noscript(stage):
    body = "<meta charset=windows-1252><noscript>Enable scripts</noscript><div id=app></div>"
    assert await stage.render(shell("show('\\u0416')", body)) == ["Ж"]
    assert b'<meta charset="utf-8"><div' in stage.dom.html


async def test_failed_data_requests_are_named(stage):
    routes = {"/closed": PageResponse(reason="robots"), "/broken": PageResponse(500)}
    body = "<div id=app></div><link rel=stylesheet href=/gone.css>"
    await stage.render(shell("get('/closed'); get('/broken')", body), routes)
    assert stage.traffic.failed == {f"{HOME}/closed": "robots", f"{HOME}/broken": "500"}
    assert stage.traffic.kept_out == {f"{HOME}/closed": "robots"}
