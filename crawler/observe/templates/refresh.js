// Keeps the page current without a reload, so the numbers stay when the crawler does not answer.
const EVERY = 2000, PATIENCE = 8000;
const notice = document.getElementById("notice");
let heardAt = document.body.dataset.at;

function say(text, isStale) {
  if (notice.textContent !== text) notice.textContent = text;
  document.body.classList.toggle("stale", isStale);
}

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

// Returns false if a part was left as it is, because the user is copying from it.
function update(part, fresh) {
  if (part.isEqualNode(fresh)) return true;
  const children = [...part.children], others = [...fresh.children];
  if (part.matches("main, .columns") && children.length === others.length) {
    return children.map((child, n) => update(child, others[n])).every(Boolean);
  }
  if (isSelected(part)) return false;
  const focus = [...part.querySelectorAll("a")].indexOf(document.activeElement);
  part.replaceWith(fresh);
  fresh.querySelectorAll("a")[focus]?.focus({ preventScroll: true });
  return true;
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!page.body.dataset.at) throw new Error("a proxy's error page");
    heardAt = page.body.dataset.at;
    const parts = ["#state", "main"];
    const done = parts.map((name) => update(document.querySelector(name), page.querySelector(name)));
    say(done.every(Boolean) ? "" : "The part with selected text waits until you deselect it.", false);
  } catch {
    say(`The crawler does not answer. These numbers are stale since ${heardAt} UTC. ` +
      "This page goes live again by itself.", true);
  }
}

(async () => {
  for (;;) {
    await new Promise((done) => {
      setTimeout(done, EVERY);
      document.onvisibilitychange = done;
    });
    if (!document.hidden) await refresh();
  }
})();
