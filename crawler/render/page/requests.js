// What a page asks for and does not get.
const lacks = new Set(); // by the names in doubts.py

// A page that asks for the same thing again and again polls it, and at last gets no answer.
const turns = new Map();
const isOver = (key, most) => {
  const [count, at] = turns.get(key) ?? [0];
  turns.set(key, [count + (at !== moment()), moment()]);
  return count >= most;
};
const isPoll = (url, body) => {
  const asked = `${url} ${typeof body === "string" ? body : ""}`;
  const withoutTimes = asked.replace(/\d{10,}|0\.\d{5,}/g, "");
  const isCut = isOver(withoutTimes, 15) || isOver(`like ${asked.replace(/\d+/g, "")}`, 200);
  if (isCut && now() - startedAt < PATIENCE) lacks.add("poll"); // a reader would have seen more
  return isCut;
};
// After a dialog the clock stands still for a body that nobody reads, so each is read here too.
const { clone, arrayBuffer } = Response.prototype, realFetch = fetch.bind(window);
const drained = (response) => (arrayBuffer.call(clone.call(response)).catch(() => {}), response);
wrap(window, "fetch", (send, _, args) =>
  isPoll(args[0]?.url ?? args[0], args[1]?.body) ? new Promise(() => {}) : send(...args).then(drained));
const opened = new WeakMap();
wrap(XMLHttpRequest.prototype, "open", (open, request, args) => {
  opened.set(request, args[1]);
  return Reflect.apply(open, request, args);
});
wrap(XMLHttpRequest.prototype, "send", (send, request, args) => {
  if (!isPoll(opened.get(request), args[0])) Reflect.apply(send, request, args);
});

for (const name of ["WebSocket", "WebSocketStream", "WebTransport", "EventSource"]) {
  afterNew(name, () => lacks.add("stream"));
}
const withoutWebGl = new Set();
after(HTMLCanvasElement.prototype, "getContext", (canvas, [kind], context) => {
  if (!context && /webg/.test(kind)) withoutWebGl.add(canvas);
});

// No font is fetched, and one that is waited for counts as loaded.
after(FontFace.prototype, "load", (font, _args, loaded) => loaded.catch(() => font));
after(Object.getPrototypeOf(document.fonts), "load", (fonts, _args, loaded) =>
  loaded.catch(() => [...fonts]));

const madeSounds = new Set();
afterNew("Audio", (sound) => madeSounds.add(sound));
const LOADS = ["load", "loadedmetadata", "loadeddata", "canplay", "canplaythrough", "playing", "ended"];
const NOT_FETCHED = "audio, video, object, embed, link[rel=prefetch], link[as=font]";

const whatItLacks = () => {
  if ([...withoutWebGl].some((canvas) => canvas.isConnected)) lacks.add("webgl");
  for (const it of [...madeSounds, ...document.querySelectorAll(NOT_FETCHED)]) {
    const isRefused = /^http/.test(it.currentSrc || it.src || it.href || it.data);
    if (isRefused && LOADS.some((type) => it[`on${type}`] || listenersTo(type).has(it))) lacks.add("media");
  }
  if (window.onmessage || listenersTo("message").has(window)) lacks.add("message");
  if (unanswered || realTime >= MOST_REAL_TIME) lacks.add("busy");
  return [...lacks];
};
