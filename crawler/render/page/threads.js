// What a page waits for in other threads and processes.
const listen = EventTarget.prototype.addEventListener;
const BRIEFLY = 250; // for what does not say when it is done

const ENDS = ["success", "complete", "loadend", "error", "abort", "blocked"];
const untilItEnds = (target) => {
  const end = keepPace();
  for (const type of ENDS) listen.call(target, type, end);
};
let unanswered = 0;
// The page gets a new promise, so that a rejection which it ignores is still reported to it.
const untilSettled = (owner, _args, result) => {
  if (result instanceof Promise) {
    // A lock may be held for ever, and a service worker never come.
    const isDue = !/LockManager|ServiceWorkerContainer/.test(owner?.[Symbol.toStringTag]);
    const end = keepPace();
    unanswered += isDue;
    return result.finally(() => (end(), (unanswered -= isDue))).then(watch);
  }
  if (result instanceof IDBRequest) listen.call(result, "success", () => watch(result.result));
  if (result instanceof IDBRequest || result instanceof IDBTransaction) untilItEnds(result);
};
// One of the browser's objects, whose methods and what they give are watched from now on. So
// `caches` stands for each Cache, and `navigator` for locks, permissions, files and all else.
const watched = new Set([Object.prototype, EventTarget.prototype, null]);
const watch = (object) => {
  let prototype = object?.[Symbol.toStringTag] ? Object.getPrototypeOf(object) : null;
  if (object instanceof Node || object instanceof ReadableStream) return object;
  for (; !watched.has(prototype); prototype = Object.getPrototypeOf(prototype)) {
    watched.add(prototype);
    for (const name of Object.keys(prototype)) {
      after(prototype, name, (...call) => untilSettled(...call) ?? watch(call[2]));
    }
  }
  return object;
};
for (const name of ["navigator", "caches", "indexedDB", "crypto", "cookieStore"]) {
  after(window, name, (_owner, _args, object) => watch(object));
}
for (const [owner, ...names] of [
  [WebAssembly, "compile", "compileStreaming", "instantiate", "instantiateStreaming"],
  [window, "createImageBitmap"],
  [window.Worklet?.prototype, "addModule"],
  [Blob.prototype, "arrayBuffer", "bytes", "text"],
  [Response.prototype, "blob"],
]) {
  for (const name of names) after(owner, name, untilSettled);
}
for (const name of ["AudioContext", "OfflineAudioContext", "OffscreenCanvas", "RTCPeerConnection"]) {
  afterNew(name, watch);
}
afterNew("FileReader", untilItEnds);
for (const [owner, ...names] of [
  [Blob.prototype, "stream"],
  [BroadcastChannel.prototype, "postMessage"],
  [Geolocation.prototype, "getCurrentPosition", "watchPosition"],
  [History.prototype, "back", "forward", "go"],
  [HTMLCanvasElement.prototype, "toBlob"],
]) {
  for (const name of names) after(owner, name, () => void keepPace(BRIEFLY));
}

after(Response.prototype, "body", () => void keepPace(30));
after(window.Notification, "requestPermission", () => Promise.resolve("denied"));

// Nothing tells when a worker has said its last, so it gets the time that a reader would give it.
for (const name of ["Worker", "SharedWorker"]) {
  afterNew(name, (worker) => {
    listen.call(worker, "error", keepPace());
    after(Worker.prototype, "postMessage", () => void keepPace(BRIEFLY));
  });
}
after(window.ServiceWorkerContainer?.prototype, "register", () => {
  keepPace();
  after(window, "fetch", untilSettled); // the clock no longer stands still for it
});

// These would outlive the page.
for (const type of ["beforeunload", "pagehide", "visibilitychange", "unload"]) {
  listen.call(window, type, (event) => event.stopImmediatePropagation(), true);
}
window.open = () => null;
