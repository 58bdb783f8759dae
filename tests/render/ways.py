"""The web platform's ways of waiting. Each script calls `done()` at last, and has an element `el`."""

from tests.support.site import Reply, html

PNG = bytes.fromhex(  # 3 by 2 pixels
    "89504e470d0a1a0a0000000d4948445200000003000000020100000000b50f5bb70000"
    "000c49444154789c63606060000000040001f61738550000000049454e44ae426082"
)


def typed(body, media_type):
    return Reply(body, headers={"Content-Type": media_type})


def script(body):
    return typed(body, "text/javascript")


def worker(code, options="{}"):
    return f"const w = new Worker(URL.createObjectURL(new Blob([`{code}`], JS)), {options});"


ROUTES = {
    "/text": "text",
    "/slow": Reply("text", delay=0.3),
    "/a.png": typed(PNG, "image/png"),
    "/b.png": typed(PNG, "image/png"),
    "/a.json": typed('{"a": 1}', "application/json"),
    "/a.css": typed("b { color: red }", "text/css"),
    "/a.js": script("export default await fetch('/text').then((r) => r.text())"),
    "/plain.js": script("1"),
    "/a.wasm": typed(b"\0asm\1\0\0\0", "application/wasm"),
    "/worker.js": script("importScripts('/plain.js'); fetch('/slow').then(() => postMessage(1))"),
    "/module-worker.js": script("import text from '/a.js'; postMessage(text)"),
    "/shared.js": script("onconnect = (event) => event.ports[0].postMessage(1)"),
    "/service.js": script(
        """oninstall = (e) => e.waitUntil(caches.open('s').then((c) => c.add('/text')));
        onactivate = (e) => e.waitUntil(clients.claim());
        onmessage = (e) => e.source.postMessage(1);
        onfetch = (e) => { if (e.request.url.endsWith('/made-up')) e.respondWith(fetch('/text?passed')) }"""
    ),
    "/worklet.js": script("registerProcessor('p', class extends AudioWorkletProcessor {})"),
    "/frame.html": html(
        "<p>frame<script>fetch('/slow').then(() => parent.postMessage(location.search, '*'))</script>"
    ),
    "/a.wav": typed(
        b"RIFF\x44\3\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x40\x1f\0\0\1\0\x08\0data\x20\3\0\0"
        + bytes(800),
        "audio/wav",
    ),
    "/events": typed("data: 1\n\n", "text/event-stream"),
}
PAGE = """<!doctype html><title>Ways</title><style>@keyframes fade {{ from {{ opacity: 0 }} }}
.fades {{ animation: fade .3s }} .turns {{ transition: color .3s }} .red {{ color: red }}</style>
<body><h1>A page that has some words already</h1><script>const JS = {{type: 'text/javascript'}};
const way = (name, run) => {{
    const el = document.body.appendChild(document.createElement('div')), began = Date.now();
    el.textContent = 'x';
    // Apps give up after a while, so an answer that comes later is of no use.
    new Promise((done) => run(el, done)).then(() => Date.now() - began < {patience} &&
        document.body.insertAdjacentHTML('beforeend', `<p>${{name}}</p>`));
}};
{ways}</script>"""
MESSAGE = "addEventListener('message', (e) => e.data == '?{0}' && done());"
SERVICE = "const s = navigator.serviceWorker; s.register('/service.js');"

WAYS = {
    # Tasks
    "timers": "setTimeout(() => requestAnimationFrame(() => requestIdleCallback(done)), 900)",
    "the scheduler": "scheduler.postTask(() => scheduler.yield().then(done), {delay: 200})",
    "a signal": "AbortSignal.timeout(300).onabort = done",
    "a message channel": "const c = new MessageChannel(); c.port1.onmessage = done; c.port2.postMessage(1)",
    "a broadcast": """(el.c = new BroadcastChannel('c')).onmessage = done;
        new BroadcastChannel('c').postMessage(1)""",
    "load": "addEventListener('load', done)",
    "pageshow": "addEventListener('pageshow', done)",
    "pagereveal": "addEventListener('pagereveal', done)",
    "history": """onload = () => setTimeout(() => { history.pushState(1, ''); onpopstate = done;
        history.back() }, 50)""",
    "visibility and focus": """setInterval(() =>
        document.visibilityState == 'visible' && document.hasFocus() && done(), 500)""",
    "toggle": """el.innerHTML = '<details></details>'; el.firstChild.ontoggle = done;
        el.firstChild.open = true""",
    # Frames that are drawn
    "a view transition": "document.startViewTransition(() => {}).finished.then(done)",
    "animationend": "el.addEventListener('animationend', done); el.className = 'fades'",
    "animationend in markup": """window.ended = done;
        el.innerHTML = '<div class=fades onanimationend=ended()>x</div>'""",
    "animationiteration": "el.onanimationiteration = done; el.style.animation = 'fade .2s infinite'",
    "an animation in a shadow root": """const root = el.attachShadow({mode: 'closed'});
        root.innerHTML = `<style>@keyframes a { to { color: red } } b { animation: a .2s .4s }</style>
        <b>x</b>`;
        root.addEventListener('animationend', done)""",
    "transitionend": """el.className = 'turns'; el.addEventListener('transitionend', done);
        setTimeout(() => el.classList.add('red'), 300)""",
    "animate": """el.animate({opacity: [0, 1]}, 400).finished.then(() =>
        (el.animate({opacity: [0, 1]}, 400).onfinish = done))""",
    "getAnimations": "el.className = 'fades'; el.getAnimations()[0].finished.then(done)",
    "an SVG animation": """el.innerHTML = '<svg><rect><animate attributeName=x to=9 dur=.2s /></svg>';
        el.querySelector('animate').addEventListener('endEvent', done)""",
    "the timeline": """(function look() {
        document.timeline.currentTime > 500 ? done() : requestAnimationFrame(look) })()""",
    "a paint": "new PerformanceObserver(done).observe({type: 'paint', buffered: true})",
    "content-visibility": """document.body.prepend(el); el.style.contentVisibility = 'auto';
        el.addEventListener('contentvisibilityautostatechange', done)""",
    "a smooth scroll": """el.style = 'height: 20px; overflow: auto';
        el.innerHTML = '<div style="height: 99px"></div>';
        el.onscrollend = done; el.scrollTo({top: 50, behavior: 'smooth'})""",
    "a second size": """new ResizeObserver(([e]) => e.contentRect.height == 77 && done()).observe(el);
        setTimeout(() => (el.style.height = '77px'), 300)""",
    "focus": "el.innerHTML = '<input>'; el.firstChild.onfocus = done; el.firstChild.focus()",
    "a dialog's close": """el.innerHTML = '<dialog></dialog>'; const d = el.firstChild;
        d.addEventListener('close', done); d.show(); d.close()""",
    # Pictures, fonts and other files
    "a picture": "el.innerHTML = '<img src=/a.png>'; el.firstChild.onload = done",
    "a lazy picture": """document.body.prepend(el); el.innerHTML = '<img loading=lazy src=/a.png?lazy>';
        el.firstChild.addEventListener('load', done)""",
    "a picture's size": """const i = new Image(); i.onload = () => i.naturalWidth == 3 && done();
        i.src = '/b.png'""",
    "a missing picture": "el.innerHTML = '<img src=/none.png>'; el.firstChild.onerror = done",
    "a picture in markup": """window.shown = done;
        setTimeout(() => (el.innerHTML = '<img src=/a.png?markup onload=shown()>'), 500)""",
    "a picture that is polled": """el.innerHTML = '<img src=/a.png?polled>';
        setInterval(() => el.firstChild.complete && done(), 50)""",
    "a picture of data": """const i = new Image(); i.onload = () => i.naturalWidth == 300 && done();
        i.src = document.createElement('canvas').toDataURL()""",
    "a picture of a blob": """const i = new Image(); let loads = 0;
        i.onload = () => loads++; i.src = URL.createObjectURL(await (await fetch('/b.png')).blob());
        setTimeout(() => loads == 1 && i.naturalWidth == 3 && done(), 1500)""",
    "decode": "const i = new Image(); i.src = '/a.png?decode'; i.decode().then(done)",
    "a canvas": """const c = document.createElement('canvas'); c.getContext('2d').fillRect(0, 0, 9, 9);
        c.toBlob((blob) => createImageBitmap(blob).then(done))""",
    "an offscreen canvas": """const c = new OffscreenCanvas(9, 9); c.getContext('2d');
        c.convertToBlob().then(done)""",
    "fonts": "document.fonts.ready.then(() => document.fonts.load('1em serif')).then(done)",
    "a style sheet": "el.innerHTML = '<link rel=stylesheet href=/a.css>'; el.firstChild.onload = done",
    "a preload": """el.innerHTML = '<link rel=preload as=fetch href=/text?preload>';
        el.firstChild.onload = done""",
    "a preloaded script": """el.innerHTML = '<link rel=preload as=script href=/plain.js?preload>';
        el.firstChild.onload = done""",
    "a request that is kept alive": "fetch('/slow', {keepalive: true}).then((r) => r.text()).then(done)",
    "a module that awaits": "import('/a.js').then(() => done())",
    "a JSON module": "import('/a.json', {with: {type: 'json'}}).then(done)",
    "a CSS module": "import('/a.css', {with: {type: 'css'}}).then(done)",
    "a streamed body": """const r = (await fetch('/slow')).body.pipeThrough(new TextDecoderStream())
        .getReader(); r.read().then(done)""",
    "a blob": "(await (await fetch('/text')).blob()).text().then(done)",
    "a file reader": "const r = new FileReader(); r.onload = done; r.readAsDataURL(new Blob(['x']))",
    "compression": """new Response(new Blob(['x']).stream()
        .pipeThrough(new CompressionStream('gzip'))).arrayBuffer().then(done)""",
    # Threads
    "a worker's first message": "new Worker('/worker.js').onmessage = done",
    "a module worker": "new Worker('/module-worker.js', {type: 'module'}).onmessage = done",
    "a worker's later message": worker("postMessage(0); setTimeout(postMessage, 900, 1)")
    + "w.onmessage = (e) => e.data && done()",
    "a worklet": "CSS.paintWorklet.addModule('/worklet.js').then(done)",
    "a shared worker": "new SharedWorker('/shared.js').port.onmessage = done",
    "a service worker": f"""{SERVICE} s.addEventListener('message', async () => {{
        while (!s.controller) await new Promise((go) => setTimeout(go, 20));
        (await fetch('/made-up')).ok && done() }}); s.startMessages();
        (await s.ready).active.postMessage(1)""",
    "WebAssembly": "WebAssembly.instantiate(await WebAssembly.compileStreaming(fetch('/a.wasm'))).then(done)",
    "cryptography": """const key = await crypto.subtle.generateKey({name: 'ECDSA',
        namedCurve: 'P-256'}, true, ['sign']);
        crypto.subtle.exportKey('jwk', key.publicKey).then(done)""",
    "sound": """const c = new OfflineAudioContext(1, 800, 8000);
        await c.audioWorklet.addModule('/worklet.js');
        await c.decodeAudioData(await (await fetch('/a.wav')).arrayBuffer());
        c.startRendering().then(done)""",
    # Storage, and what else the browser's own process answers
    "a database": """const open = indexedDB.open('d');
        open.onupgradeneeded = () => open.result.createObjectStore('s').put(1, 1);
        open.onsuccess = () => setTimeout(() =>
        (open.result.transaction('s').objectStore('s').openCursor().onsuccess = done), 500)""",
    "caches": """const c = await caches.open('c'); await c.add('/text');
        (await c.match('/text')).text().then(done)""",
    "locks": """navigator.locks.request('l', () => new Promise((go) => setTimeout(go, 200)));
        navigator.locks.request('l', done)""",
    "files": """const file = await (await navigator.storage.getDirectory()).getFileHandle('f',
        {create: true});
        const out = await file.createWritable(); await out.write('x'); await out.close();
        (await file.getFile()).text().then(done)""",
    "the cookie store": "await cookieStore.set('a', 'b'); cookieStore.get('a').then(done)",
    "permissions": """await navigator.permissions.query({name: 'geolocation'});
        Notification.requestPermission().then(done)""",
    "a refused position": "navigator.geolocation.getCurrentPosition(done, done)",
    "devices": """await navigator.userAgentData.getHighEntropyValues(['model']);
        navigator.mediaDevices.enumerateDevices().then(done)""",
    # Other documents
    "a frame's message": MESSAGE.format("own")
    + "el.innerHTML = '<iframe src=/frame.html?own></iframe>'",
    "a message from the site's other origin": MESSAGE.format("near")
    + "el.innerHTML = '<iframe src=NEAR/frame.html?near></iframe>'",
    "a sandboxed frame": MESSAGE.format("box")
    + """el.innerHTML = `<iframe sandbox=allow-scripts src=/boxed.html></iframe>`""",
    "a frame's document": """el.innerHTML = '<iframe src=/frame.html></iframe>'; const f = el.firstChild;
        f.onload = () => f.contentDocument.querySelector('p') && done()""",
}
ROUTES["/boxed.html"] = html("<script src=/boxed.js></script>")
ROUTES["/boxed.js"] = script("setTimeout(() => parent.postMessage('?box', '*'), 200)")

# Plain Chromium shows these too. We don't, and say so with these words.
NAMED = {
    "an event stream": ("event stream", "new EventSource('/events').onmessage = done"),
    "PUT": ("neither GET", "fetch('/text?put', {method: 'PUT'}).then(done)"),
    "a sound's length": ("a sound", "const a = new Audio('/a.wav'); a.onloadedmetadata = done"),
    "a prefetch": (
        "another file",
        "el.innerHTML = '<link rel=prefetch href=/text?prefetch>'; el.firstChild.onload = done",
    ),
    "a measured picture": (
        "measured a picture",
        """el.innerHTML = '<img src=/a.png?measured>'; const i = el.firstChild;
        i.addEventListener('load', () => i.naturalWidth == 3 && done())""",
    ),
    "a quick poll": (
        "kept asking",
        """for (let n = 0; n < 20; n++) await (await fetch('/text?poll')).text(),
        await new Promise((go) => setTimeout(go, 5)); done()""",
    ),
    "another site's frame": (
        "frame that is not loaded",
        MESSAGE.format("far") + "el.innerHTML = '<iframe src=FAR/frame.html?far></iframe>'",
    ),
}


def page(ways, near, far, patience):
    calls = [f'way("{name}", async (el, done) => {{ {code} }});' for name, code in ways.items()]
    text = PAGE.format(ways="\n".join(calls), patience=patience)
    return html(text.replace("NEAR", near.origin).replace("FAR", far.origin))
