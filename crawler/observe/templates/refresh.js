// Keeps the page current without a reload, so the numbers stay when the crawler does not answer.
// The server holds each request for a while, so that one is there to be told when the crawl ends.
const EVERY = 2000, PATIENCE = 10000;
const notice = document.getElementById("notice");
let heard = document.body.dataset;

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

function sayThatItIsGone() {
  if (heard.result === "finished") {
    say(`The sync finished at ${heard.at} UTC. These are its last numbers.`, false);
  } else {
    say(`The crawler ${heard.result ? "was stopped" : "does not answer"}. These numbers are stale ` +
      `since ${heard.at} UTC. This page goes live again by itself.`, true);
  }
}

async function refresh() {
  const address = new URL(location);
  const isWanted = !document.hidden && !document.querySelector("[data-settled]");
  address.searchParams.set("wait", isWanted || heard.result ? "page" : "end");
  try {
    const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE) });
    if (answer.status === 204) return say("", false);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!page.body.dataset.at) throw new Error("a proxy's error page");
    heard = page.body.dataset;
    const parts = ["#state", "main"];
    const done = parts.map((name) => update(document.querySelector(name), page.querySelector(name)));
    if (heard.result) sayThatItIsGone();
    else say(done.every(Boolean) ? "" : "The part with selected text waits until you deselect it.", false);
  } catch {
    sayThatItIsGone();
  }
}

(async () => {
  for (;;) {
    const next = performance.now() + EVERY;
    await refresh();
    const early = next - performance.now();
    if (early > 0) await new Promise((done) => setTimeout(done, early));
  }
})();
