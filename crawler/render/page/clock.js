// The page's clock. It is virtual, and keeps to real time only while the page waits for the browser.
// The files of this folder run as one function, in each document before its own scripts.
const { setTimeout, clearTimeout, alert, Promise } = window, moment = Date.now;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
// Has `notice(owner, args, result)` called after each call of a method or a getter.
const after = (prototype, name, notice) => {
  const property = prototype && Object.getOwnPropertyDescriptor(prototype, name);
  const part = property?.get ? "get" : "value", real = property?.[part];
  if (typeof real !== "function" || !property.configurable) return;
  const apply = (_, owner, args) => {
    const result = Reflect.apply(real, owner, args);
    return notice(owner, args, result) ?? result;
  };
  Object.defineProperty(prototype, name, { [part]: new Proxy(real, { apply }) });
};
const afterSet = (prototype, name, notice) => {
  const { set } = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, {
    set(value) {
      set.call(this, value);
      notice(this);
    },
  });
};
const afterNew = (name, notice) => {
  const construct = (...call) => {
    const made = Reflect.construct(...call);
    notice(made, call[1]);
    return made;
  };
  if (window[name]) window[name] = new Proxy(window[name], { construct });
};
const wrap = (owner, name, apply) => (owner[name] = new Proxy(owner[name], { apply }));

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

// The virtual clock knows nothing of other threads and processes, and would run out before they
// answer. While one is waited for, each step of the clock takes as long in real time. A dialog is
// the one way to sleep that no page's policy forbids, and the crawler closes it after that step.
const PATIENCE = 3000, MOST_REAL_TIME = 10000;
const waits = new Set();
let realTime = 0, step = 0, isPacing = false;
const pace = async () => {
  isPacing = true;
  await sleep(0);
  while (waits.size && realTime < MOST_REAL_TIME) {
    realTime += step = Math.min(2 * step || 4, 64);
    alert.call(window, `${PAUSE}${step}`);
    await sleep(step);
  }
  isPacing = false;
};
// Keeps to real time for `most` ms, or until the function that it returns is called.
const keepPace = (most = PATIENCE) => {
  const end = () => waits.delete(end) && clearTimeout(timer), timer = setTimeout(end, most);
  waits.add(end);
  step = 0;
  if (!isPacing) pace();
  return end;
};
