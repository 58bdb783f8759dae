// Drawing is a third of a page's cost. So the tab is hidden, the usual ways to wait for a frame run
// on timers, and real frames are drawn only for what can't be had without them.
for (const [name, value] of [["hidden", false], ["visibilityState", "visible"], ["hasFocus", true]]) {
  after(Document.prototype, name, () => value);
}
after(AnimationTimeline.prototype, "currentTime", () => performance.now());
const realFrame = requestAnimationFrame.bind(window);
window.requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), 16);
window.requestIdleCallback = (callback) =>
  setTimeout(() => callback({ didTimeout: false, timeRemaining: () => 50 }), 1);
window.cancelAnimationFrame = window.cancelIdleCallback = (id) => clearTimeout(id);

let framesDue = 0;
const draw = () => {
  const end = framesDue ? null : keepPace(), next = () => (--framesDue ? realFrame(next) : end());
  framesDue = 3; // what one frame starts, a later one reports
  if (end) realFrame(next);
};

// Who listens to what, by the event's type.
const listeners = new Map();
const listenersTo = (type) => listeners.get(type) ?? listeners.set(type, new Set()).get(type);
const DRAWN = /^(?:contentvisibilityautostatechange|beginEvent|endEvent|repeatEvent|pagereveal)$/;
const ANIMATED = /^(?:webkit)?(?:animation|transition)/i;
const noteListener = (target, type) => {
  listenersTo(type).add(target ?? window);
  if (ANIMATED.test(type)) onChanges(findAnimations);
  else if (target instanceof Picture && /^(?:load|error)$/.test(type)) awaitPicture(target);
  else if (target instanceof HTMLLinkElement) setTimeout(() => target.as === "fetch" && keepPace(BRIEFLY));
  else if (DRAWN.test(type)) for (const ms of [0, 500, PATIENCE]) setTimeout(draw, ms);
};
after(EventTarget.prototype, "addEventListener", (target, [type, , captures]) => {
  // React captures everything on its root. A look at whether that scrolls would cost a layout.
  const isIdle = type === "scrollend" || (type === "scroll" && target instanceof Element);
  if (!isIdle || captures !== true) noteListener(target, String(type));
});
const HANDLERS = [
  "animationstart", "animationiteration", "animationend", "transitionend",
  "load", "error", "scroll", "scrollend",
];
for (const type of HANDLERS) {
  for (const owner of [window, Document.prototype, HTMLElement.prototype]) {
    afterSet(owner, `on${type}`, (target) => noteListener(target, type));
  }
}
const findHandlers = () => {
  for (const element of document.querySelectorAll(HANDLERS.map((type) => `[on${type}]`))) {
    for (const type of HANDLERS) {
      if (element[`on${type}`] && !listenersTo(type).has(element)) noteListener(element, type);
    }
  }
};

// Calls `check` soon after each change of the DOM, as a frame would. Later it does so less often.
const shadows = new Map(), checks = new Set();
let checked = 0;
const checkSoon = () => {
  changes.disconnect();
  setTimeout(() => {
    for (const root of [document, ...shadows.values()]) {
      changes.observe(root, { subtree: true, childList: true, attributes: true, characterData: true });
    }
    for (const check of checks) check();
  }, ++checked < 50 ? 8 : 250);
};
const changes = new MutationObserver(checkSoon);
const onChanges = (check) => void (checks.size || checkSoon(), checks.add(check));
onChanges(findHandlers);
after(Element.prototype, "attachShadow", (host, _args, root) => void shadows.set(host, root));

// An animation needs a frame to begin and one to end. Asking for them also works out the styles,
// without which a change of class would begin no transition.
const animations = new WeakSet();
const drawFor = (animation) => {
  if (animations.has(animation) || !animation.effect) return;
  animations.add(animation);
  const { delay, duration, endTime } = animation.effect.getComputedTiming();
  for (const ms of new Set([0, delay, delay + duration].filter((it) => it < endTime))) {
    setTimeout(draw, ms && ms + 100);
  }
  // It begins only when it is first drawn, which may take a while.
  const drawEnd = (tries) => {
    if (tries && animation.playState === "running") setTimeout(drawEnd, 200, tries - 1);
    draw();
  };
  if (Number.isFinite(endTime)) setTimeout(drawEnd, endTime + 100, 10);
};
const findAnimations = () => {
  for (const root of [document, ...shadows.values()]) root.getAnimations().forEach(drawFor);
};
after(Element.prototype, "animate", (_owner, _args, animation) => drawFor(animation));
after(Element.prototype, "getAnimations", (_owner, _args, all) => all.forEach(drawFor));
after(Animation.prototype, "play", drawFor);
// A hidden tab skips a view transition, and calls that an error.
after(Document.prototype, "startViewTransition", (_owner, _args, transition) => {
  transition.ready.catch(() => {});
  Object.defineProperty(transition, "ready", { value: transition.updateCallbackDone });
  if (realTime) transition.finished.finally(keepPace()).catch(() => {});
});
for (const name of ["scroll", "scrollTo", "scrollBy", "scrollIntoView"]) {
  for (const owner of [window, Element.prototype]) {
    after(owner, name, (_owner, [options]) => {
      if (options?.behavior === "smooth" && listenersTo("scrollend").size) keepPace(1000);
    });
  }
}
after(HTMLDialogElement.prototype, "close", draw);
after(HTMLElement.prototype, "focus", (it) => void ((it.onfocus || listenersTo("focus").has(it)) && draw()));
after(PerformanceObserver.prototype, "observe", (_owner, [{ type, entryTypes }]) => {
  if (/paint|element/.test(type ?? entryTypes)) setTimeout(keepPace, 0, BRIEFLY);
});

// Whatever is watched for coming into view is in view.
const observers = new Set();
const report = (observer, targets, isIntersecting) => {
  const entries = targets.filter((target) => observer.targets.has(target)).map((target) => {
    const box = target.getBoundingClientRect();
    return {
      target, isIntersecting, intersectionRatio: +isIntersecting, time: performance.now(),
      boundingClientRect: box, intersectionRect: box, rootBounds: box,
    };
  });
  if (entries.length) observer.callback(entries, observer);
};
window.IntersectionObserver = class {
  constructor(callback, { root = null, rootMargin = "0px", threshold = 0 } = {}) {
    const thresholds = [threshold].flat();
    Object.assign(this, { callback, root, rootMargin, thresholds, targets: new Set() });
  }
  observe(target) {
    observers.add(this);
    this.targets.add(target);
    setTimeout(report, 16, this, [target], true);
  }
  unobserve(target) { this.targets.delete(target); }
  disconnect() { this.targets.clear(); }
  takeRecords() { return []; }
};

window.ResizeObserver = class {
  #callback;
  #sizes = new Map();
  constructor(callback) { this.#callback = callback; }
  observe(target) {
    if (!this.#sizes.has(target)) this.#sizes.set(target, null);
    setTimeout(this.#report, 16);
    onChanges(this.#report);
  }
  #report = () => {
    const entries = [...this.#sizes].flatMap(([target, before]) => {
      const contentRect = target.getBoundingClientRect(), { width, height } = contentRect;
      const size = [{ inlineSize: width, blockSize: height }];
      this.#sizes.set(target, `${width} ${height}`);
      const entry = { target, contentRect, contentBoxSize: size, borderBoxSize: size };
      return before === this.#sizes.get(target) ? [] : [entry];
    });
    if (entries.length) setTimeout(() => this.#sizes.size && this.#callback(entries, this));
  };
  unobserve(target) { this.#sizes.delete(target); }
  disconnect() { this.#sizes.clear(); }
};
