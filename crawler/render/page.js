// Runs in each document before its own scripts. It is called with the real time.
(startedAt) => {
  const { setTimeout, clearTimeout } = window, moment = Date.now;
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const wrap = (owner, name, apply) => {
    if (owner?.[name]) owner[name] = new Proxy(owner[name], { apply });
  };

  // A tab's virtual clock is ahead by all its earlier pages. And it stands still while a script
  // runs, so a loop that waits for it would never end.
  const steady = (read, offset) => {
    let last, repeats;
    return () => {
      const time = read();
      if (time !== last) [last, repeats] = [time, 0];
      else if (++repeats % 1000 === 0) offset++;
      return time + offset;
    };
  };
  const now = (Date.now = steady(Date.now, startedAt - Date.now()));
  performance.now = steady(performance.now.bind(performance), 0);
  window.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (Real, args, target) => Reflect.construct(Real, args.length ? args : [now()], target),
    apply: (Real) => new Real(now()).toString(),
  });

  // Made-up ids are then the same each time, and so is the DOM.
  let seed = 123456789;
  Math.random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;

  // No frame is drawn, so nothing may wait for one.
  window.requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), 16);
  window.requestIdleCallback = (callback) =>
    setTimeout(() => callback({ didTimeout: false, timeRemaining: () => 50 }), 1);
  window.cancelAnimationFrame = window.cancelIdleCallback = (id) => clearTimeout(id);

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
    #targets = new Set();
    constructor(callback) { this.#callback = callback; }
    observe(target) {
      if (!this.#targets.has(target)) setTimeout(() => this.#report(target), 16);
      this.#targets.add(target);
    }
    #report(target) {
      const contentRect = target.getBoundingClientRect();
      const size = [{ inlineSize: contentRect.width, blockSize: contentRect.height }];
      const entry = { target, contentRect, contentBoxSize: size, borderBoxSize: size };
      if (this.#targets.has(target)) this.#callback([entry], this);
    }
    unobserve(target) { this.#targets.delete(target); }
    disconnect() { this.#targets.clear(); }
  };

  const scrollers = new Set();
  wrap(EventTarget.prototype, "addEventListener", (add, target, args) => {
    // React listens to everything on its root, to capture it. A look at that would cost a layout.
    if (args[0] === "scroll" && !(target instanceof Element)) scrollers.add(document);
    else if (args[0] === "scroll" && args[2] !== true) scrollers.add(target);
    return Reflect.apply(add, target, args);
  });
  const scrollable = () => {
    if (window.onscroll || document.onscroll) scrollers.add(document);
    for (const element of document.querySelectorAll("[onscroll]")) scrollers.add(element);
    return [...scrollers].filter((it) => it === document || it.scrollHeight > it.clientHeight);
  };
  const scrollThrough = async (target) => {
    const box = target === document ? document.scrollingElement : target;
    const end = box.scrollHeight, step = Math.max(box.clientHeight, (end - box.scrollTop) / 20, 1);
    for (let top = box.scrollTop + step; top < end + step; top += step) {
      box.scrollTo({ top, behavior: "instant" });
      target.dispatchEvent(new Event("scroll", { bubbles: target === document }));
      await sleep(100);
    }
  };
  // Returns whether the page could notice.
  const scroll = () => {
    const watching = [...observers].filter((observer) => observer.targets.size);
    for (const observer of watching) {
      setTimeout(report, 0, observer, [...observer.targets], false);
      setTimeout(report, 16, observer, [...observer.targets], true);
    }
    return watching.length + scrollable().map(scrollThrough).length > 0;
  };

  // Virtual time does not wait for other threads.
  let usesThreads = false;
  const noteThread = (real, owner, args) => ((usesThreads = true), Reflect.apply(real, owner, args));
  wrap(Worker.prototype, "postMessage", noteThread);
  for (const name of ["open", "databases"]) wrap(IDBFactory.prototype, name, noteThread);
  for (const name of ["instantiate", "instantiateStreaming"]) wrap(WebAssembly, name, noteThread);
  for (const name of ["digest", "decrypt"]) wrap(window.SubtleCrypto?.prototype, name, noteThread);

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
    return isOver(withoutTimes, 15) || isOver(`like ${asked.replace(/\d+/g, "")}`, 200);
  };
  wrap(window, "fetch", (send, _, args) =>
    isPoll(args[0]?.url ?? args[0], args[1]?.body) ? new Promise(() => {}) : send(...args));
  const opened = new WeakMap();
  wrap(XMLHttpRequest.prototype, "open", (open, request, args) => {
    opened.set(request, args[1]);
    return Reflect.apply(open, request, args);
  });
  wrap(XMLHttpRequest.prototype, "send", (send, request, args) => {
    if (!isPoll(opened.get(request), args[0])) Reflect.apply(send, request, args);
  });

  // These would outlive the page.
  for (const type of ["beforeunload", "pagehide", "visibilitychange", "unload"]) {
    addEventListener(type, (event) => event.stopImmediatePropagation(), true);
  }
  delete Navigator.prototype.serviceWorker;
  delete window.SharedWorker;
  window.open = () => null;

  const shadows = new WeakMap();
  wrap(Element.prototype, "attachShadow", (attach, host, args) => {
    shadows.set(host, Reflect.apply(attach, host, args));
    return shadows.get(host);
  });
  // The tree as it is shown: a shadow root in place of its host's children, and slots filled.
  const flatCopy = (node, inert) => {
    const copy = inert.importNode(node, node instanceof HTMLTemplateElement);
    const fill = (children) => {
      for (const child of children) {
        if (child instanceof HTMLSlotElement && child.getRootNode() instanceof ShadowRoot) {
          fill(child.assignedNodes({ flatten: true }));
        } else copy.appendChild(flatCopy(child, inert));
      }
    };
    fill((shadows.get(node) ?? node.shadowRoot ?? node).childNodes);
    return copy;
  };
  const snapshot = () => {
    const root = flatCopy(document.documentElement, document.implementation.createHTMLDocument());
    for (const element of root.querySelectorAll("noscript")) element.remove();
    for (const meta of root.querySelectorAll("meta[charset], meta[http-equiv=content-type i]")) {
      if (meta.hasAttribute("charset")) meta.setAttribute("charset", "utf-8");
      else meta.setAttribute("content", "text/html; charset=utf-8");
    }
    return root;
  };

  let lastSize = -1;
  // Called each time that the page has had some virtual time. The DOM comes once it has settled.
  const look = (selector, isLast) => {
    const root = snapshot(), size = root.textContent.length;
    const hasGrown = size > lastSize, isAwaited = !!selector && !root.querySelector(selector);
    lastSize = Math.max(size, lastSize);
    if (!isLast && (isAwaited || (hasGrown && (scroll() || usesThreads)))) {
      return { isAwaited, usesThreads };
    }
    const html = (document.doctype ? "<!DOCTYPE html>" : "") + root.outerHTML;
    return { isAwaited, usesThreads, html, url: location.href };
  };
  Object.defineProperty(window, "__crawlerLook", { value: look });
}
