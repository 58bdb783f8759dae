// Scrolling through the page, and keeping the rows of lists that hold only those in view.
const lists = new Map(); // the rows that each has shown, by the element around it
const scrolling = new Set(); // the boxes that are being scrolled

const listIn = (element) => {
  while (element.firstElementChild && element.childElementCount < 3) {
    const size = (each) => each.querySelectorAll("*").length;
    element = [...element.children].sort((a, b) => size(b) - size(a))[0];
  }
  return element;
};
// The nearest element around a change that fills much of the view with children of one kind.
const listAround = (node, box) => {
  for (; node && box.contains(node); node = node.parentElement) {
    const rows = node instanceof Element ? [...listIn(node).children] : [];
    const places = rows.map((row) => row.getBoundingClientRect());
    const height = Math.max(...places.map((p) => p.bottom)) - Math.min(...places.map((p) => p.top));
    if (rows.length > 2 && rows[1].tagName === rows[2].tagName && height > box.clientHeight / 2) {
      return node;
    }
  }
};
const signOf = (row) => row.textContent.trim() + (row.querySelector("img")?.src ?? "");
// An element may be used again for another row, and a row may get a new element or be moved a bit.
const isSameRow = (a, b, view) => {
  const shift = Math.abs(a.y - b.y);
  if (a.row === b.row) return a.sign === b.sign || shift < a.height / 2;
  return a.sign === b.sign && shift < view / 2;
};
const keepRows = (around, list) => {
  const { box } = list, start = box === document.scrollingElement ? 0 : box.getBoundingClientRect().y;
  // Those above the view were seen, and may now be spare ones.
  const shown = [...listIn(around).children].filter(signOf).flatMap((row) => {
    const { x, y, height } = row.getBoundingClientRect();
    if (y + height <= start) return [];
    return { row, sign: signOf(row), copy: flatCopy(row), x, y: y - start + box.scrollTop, height };
  });
  const unmatched = new Set(shown.sort((a, b) => a.y - b.y || a.x - b.x).toReversed());
  const isGone = (old) =>
    !unmatched.delete([...unmatched].find((it) => isSameRow(old, it, box.clientHeight)));
  list.passed.push(...list.shown.toReversed().filter(isGone).reverse());
  list.shown = shown;
};
const isLost = ({ row, sign }) => !row.isConnected || signOf(row) !== sign;
// What stands for the children of each such list. One that lost a banner or two is none.
const allRows = () =>
  new Map(
    [...lists]
      .filter(([around, { passed }]) => around.isConnected && passed.filter(isLost).length > 2)
      .map(([around, { passed, shown }]) => [listIn(around), [...passed, ...shown].map((it) => it.copy)]),
  );

const reached = new WeakMap();
const scrollThrough = async (box) => {
  const target = box === document.scrollingElement ? document : box, changed = new Set();
  // What changes in an inner box while that is scrolled is its own doing.
  const isInner = (node) => [...scrolling].some((it) => it !== box && box.contains(it) && it.contains(node));
  const losses = new MutationObserver((records) => {
    for (const { type, target, removedNodes } of records) {
      if ((type === "characterData" || removedNodes.length) && !isInner(target)) changed.add(target);
    }
  });
  let own = [...lists].find(([around, list]) => list.box === box && around.isConnected);
  const scrollTo = async (top) => {
    changed.clear();
    box.scrollTo({ top, behavior: "instant" });
    for (const type of ["scroll", "scrollend"]) {
      target.dispatchEvent(new Event(type, { bubbles: target === document }));
    }
    await sleep(own ? 250 : 100); // a list may show stand-ins until scrolling has stopped
  };
  scrolling.add(box);
  losses.observe(box, { subtree: true, childList: true, characterData: true });
  const view = Math.max(box.clientHeight, 1), start = reached.get(box) ?? 0;
  let top = start;
  for (const end = box.scrollHeight; top < (own ? box.scrollHeight : end); ) {
    await scrollTo(top);
    const around = !own && [...changed].map((it) => listAround(it, box)).find(Boolean);
    if (around) {
      lists.set(...(own = [around, { box, passed: [], shown: [] }]));
      await scrollTo((top = 0)); // its first rows are gone already
    }
    if (own) keepRows(...own);
    top += own ? view * 0.9 : Math.max(view, (end - start) / 20);
    reached.set(box, box.scrollTop);
  }
  if (!own) await scrollTo(top);
  losses.disconnect();
  await scrollTo(0); // or lists, menus and bars would be saved as they are at the page's end
  scrolling.delete(box);
};
// Returns whether the page could notice.
const scroll = () => {
  const watching = [...observers].filter((observer) => observer.targets.size);
  for (const observer of watching) {
    setTimeout(report, 0, observer, [...observer.targets], false);
    setTimeout(report, 16, observer, [...observer.targets], true);
  }
  const targets = [...listenersTo("scroll"), ...listenersTo("scrollend")];
  const boxes = new Set(targets.map((it) => (it instanceof Element ? it : document.scrollingElement)));
  const scrollable = [...boxes].filter(
    (box) => box && (box === document.scrollingElement || box.scrollHeight > box.clientHeight),
  );
  scrollable.forEach(scrollThrough);
  return watching.length + scrollable.length > 0;
};
