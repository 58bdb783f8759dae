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
    "/declared.html": shell(
        "", "<div id=app><template shadowrootmode=closed><p>text</template></div>"
    ),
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
    "an unread answer and a dialog": f"""Promise.all([fetch('/large'), fetch('/text')]).then(() => {{
        alert(1); indexedDB.open('x'); setTimeout(() => {LOAD}, 3000) }})""",
    "a half-read answer and a dialog": f"""fetch('/large').then((r) => r.body.getReader().read())
        .then(() => {{ alert(1); setTimeout(() => {LOAD}, 3000) }})""",
    "an unused preload and a dialog": f"""app.innerHTML = '<link rel=preload as=fetch href=/large>';
        app.firstChild.onload = () => {{ alert(1); setTimeout(() => {LOAD}, 3000) }}""",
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
    "a closed shadow root in the markup": "location = '/declared.html'",
    "an observer": f"""{TALL} new IntersectionObserver(([entry], observer) => {{
        if (entry.isIntersecting) observer.disconnect(), {LOAD}
    }}).observe(document.body.appendChild(document.createElement('hr')))""",
    "a measurement": f"""new ResizeObserver(([e], observer) =>
        e.contentRect.width && (observer.disconnect(), {LOAD})).observe(app)""",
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
    assert "end" in stage.dom.lacks


ROWS = """app.innerHTML = '<div id=box><div id=all style="position: relative; height: 3000px"></div></div>';
    const row = (n) =>
        `<div style="position: absolute; top: ${n * 50}px; height: 50px"><p>${n % 59}</p></div>`;
    const inView = (top, count) => [...Array(count).keys()].map((n) => n + Math.floor(top / 50))
        .filter((n) => n < 60);"""
BOX = "box.style = 'height: 400px; overflow: auto';"
LISTS = {
    "in a box": f"""{BOX} (box.onscroll = () =>
        (all.innerHTML = inView(box.scrollTop, 8).map(row).join('')))()""",
    "in a box of a page that scrolls too": f"""{BOX} {TALL} onscroll = () => {{}}; (box.onscroll = () =>
        (all.innerHTML = inView(box.scrollTop, 9).map(row).join('')))()""",
    "in the window": """const fill = () => (all.innerHTML = inView(scrollY, 18).map(row).join(''));
        addEventListener('scroll', fill); fill()""",
    "that is replaced whole": f"""{BOX} (box.onscroll = () =>
        (all.innerHTML = `<section>${{inView(box.scrollTop, 8).map(row).join('')}}</section>`))()""",
    "that uses its elements again": f"""{BOX} all.innerHTML = inView(0, 9).map(row).join('');
        box.addEventListener('scroll', () => inView(box.scrollTop, 9).forEach((n) => {{
            all.children[n % 9].style.top = `${{n * 50}}px`;
            all.children[n % 9].firstChild.firstChild.data = n % 59 }}))""",
    "that misjudges its rows' height": f"""{BOX} (box.onscroll = () => {{
        const rows = inView(box.scrollTop, 9);
        all.innerHTML = rows.map((n) =>
            `<div style="height: 54px; overflow: hidden"><p>${{n % 59}}</p></div>`).join('');
        all.style = `box-sizing: border-box; height: 3000px; padding-top: ${{rows[0] * 50}}px` }})()""",
    "that shows stand-ins first": f"""{BOX} (box.onscroll = () => {{
        const rows = inView(box.scrollTop, 8).map(row).join('');
        all.innerHTML = rows.replace(/<p>[0-9]+/g, '<p>wait');
        setTimeout(() => (all.innerHTML = rows), 150) }})()""",
}


@pytest.mark.parametrize("case", LISTS)
async def test_all_rows_are_kept_of_a_list(stage, case):
    assert await stage.render(shell(ROWS + LISTS[case])) == [str(n % 59) for n in range(60)]
    assert stage.dom.lacks == set()


async def test_a_page_that_drops_a_banner_on_scrolling_is_no_such_list(stage):
    rows = "".join(f"<div style='height: 900px'><p>{n}</p></div>" for n in range(5))
    body = f"<div id=app>A banner</div>{rows}<div hidden><p>folded</p></div>"
    script = "onscroll = () => window.app?.remove()"
    assert await stage.render(shell(script, body)) == [*"01234", "folded"]


@pytest.mark.parametrize(
    ("script", "lack"),
    [
        ("new WebSocket('ws://app.test/')", "stream"),
        ("app.appendChild(document.createElement('canvas')).getContext('webgl')", "webgl"),
        ("document.createElement('canvas').getContext('webgl')", None),
        ("app.innerHTML += '<iframe src=//other.test></iframe><video src=/a.mp4></video>'", None),
    ],
)
async def test_what_a_page_may_lack_is_named(stage, script, lack):
    await stage.render(shell(f"show('some of its words'); {script}"))
    assert stage.dom.lacks == {lack} - {None}


async def test_a_strict_policy_does_not_keep_a_page_from_waiting(stage):
    policy = "default-src 'none'; script-src 'unsafe-inline'; require-trusted-types-for 'script'"
    body = (
        f'<meta http-equiv=content-security-policy content="{policy}"><p id=app>Words are here</p>'
    )
    script = """window.alert = null; const late = setTimeout(() => (app.textContent = 'late'), 2500);
        indexedDB.open('d').onsuccess = () => clearTimeout(late)"""
    await stage.render(shell(script, body))
    assert b">Words are here<" in stage.dom.html


async def test_nothing_is_confirmed(stage):
    assert await stage.render(shell("show(confirm('Delete?')); show(prompt('Name?', 'x'))")) == [
        "false",
        "null",
    ]


async def test_the_bytes_of_a_header_stay_as_they_are(stage):
    sent = "é".encode().decode("latin-1")
    routes = {
        "/moved": answer("", status=302, Location=f"/caf{sent}", Set_Cookie=f"a={sent}"),
        "/caf%C3%A9": lambda request: dict(request.headers)["Cookie"],
    }
    assert await stage.render(shell("get('/moved').then(show)"), routes) == ["a=é"]


async def test_a_frame_of_another_origin_gets_no_grants(stage):
    frame = answer(f"<script>fetch('{HOME}/private' + location.search)</script>", "text/html")
    body = "<iframe src=/f?own></iframe><iframe src=//www.app.test/f?near></iframe><div id=app>a b c</div>"
    await stage.render(shell("", body), {"/f": frame, "http://www.app.test/f": frame})
    granted = {
        r.url.partition("?")[2]: r.has_credentials for r in stage.asked if "private" in r.url
    }
    assert granted == {"own": True, "near": False}


async def test_a_service_worker_fetches_no_whole_site_and_ends_with_its_page(stage):
    home = "http://127.0.0.1:1234"
    worker = """oninstall = (e) => e.waitUntil(Promise.allSettled(
        [...Array(99).keys()].map((n) => fetch(`/file?${n}`))));
        onfetch = (e) => e.respondWith(new Response('from the worker'))"""
    script = """navigator.serviceWorker.register('/s.js');
        navigator.serviceWorker.ready.then(() => show('a b c'))"""
    assert await stage.render(shell(script), {f"{home}/s.js": worker}, f"{home}/") == ["a b c"]
    assert (len(stage.asked), stage.dom.lacks) == (20, {"service_worker"})
    assert await stage.render(shell("show('the page itself')"), url=f"{home}/") == [
        "the page itself"
    ]


async def test_a_page_loads_again_through_its_service_worker(own_stage):
    home, stage = "http://127.0.0.1:1234", own_stage(timeout=2)
    worker = "onactivate = () => clients.claim(); onfetch = (e) => e.respondWith(fetch(e.request))"
    page = shell("""const s = navigator.serviceWorker; s.register('/s.js');
        s.oncontrollerchange = () => location.reload();
        if (s.controller) for (let n = 0; n < 30; n++) get('/text?' + n).then(show)""")
    routes = {f"{home}/s.js": worker, f"{home}/a.html": page, f"{home}/text": "text"}
    assert await stage.render(page, routes, f"{home}/a.html") == ["text"] * 30
    assert stage.dom.lacks == set()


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
    assert "selector" not in stage.dom.lacks
    assert await stage.render(shell("")) == []
    assert "selector" in stage.dom.lacks


async def test_only_what_can_add_text_is_fetched(stage):
    body = """<div id=app>text</div><link rel=stylesheet href=/a.css><link rel=icon href=/i.ico>
        <link rel=prefetch href=/later.js><link rel=manifest href=/m.json><img src=/a.png onload=1>
        <video src=/a.mp4 autoplay></video><iframe src=//other.test/></iframe>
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
