// Taking the DOM as it is shown, and telling the crawler whether the page has settled.

// The rules that scripts have added are in no element's text.
const addedRules = new WeakMap();
const noteRule = (sheet, rule) => {
  if (sheet) addedRules.set(sheet, (addedRules.get(sheet) ?? new Set()).add(rule));
};
for (const name of ["insertRule", "addRule", "deleteRule"]) {
  after(CSSStyleSheet.prototype, name, (sheet, _args, at) => noteRule(sheet, sheet.cssRules[at]));
  after(CSSGroupingRule.prototype, name, (rule) => noteRule(rule.parentStyleSheet));
}
const textOf = (rules) => [...rules].map((rule) => rule.cssText).join("\n");
const sheetText = (sheet) => {
  const text = sheet.disabled ? "" : textOf(sheet.cssRules), media = sheet.media.mediaText;
  return media ? `@media ${media} {\n${text}\n}` : text;
};
let inert;
const styleWith = (text, style = inert.createElement("style")) =>
  Object.assign(style, { textContent: text.replace(/<\/(?=style)/gi, "<\\/") });

// A shadow root's styles go to the head, once for all its likes, and reach only their hosts.
const scopes = new Map();
const scopeOf = (root) => {
  const own = [...root.styleSheets].filter((sheet) => !sheet.href);
  const text = [...own, ...root.adoptedStyleSheets].map(sheetText).join("\n");
  return text && (scopes.get(text) ?? scopes.set(text, scopes.size + 1).get(text));
};
const scoped = ([text, number]) =>
  `@scope ([data-shadow="${number}"]) {\n${text
    .replace(/:host\(((?:[^()]|\([^()]*\))*)\)/g, ":scope:is($1)")
    .replace(/:host(?![\w-])/g, ":scope")
    .replace(/(?:slot[^\s:]*)?::slotted\(/g, ":is(")}\n}`;

// The tree as it is shown: a shadow root in place of its host's children, and slots filled.
const flatCopy = (node, rowsOf) => {
  inert ??= document.implementation.createHTMLDocument();
  const copy = inert.importNode(node, node instanceof HTMLTemplateElement);
  const shadow = shadows.get(node) ?? node.shadowRoot, scope = shadow && scopeOf(shadow);
  if (scope) copy.setAttribute("data-shadow", scope);
  const fill = (children) => {
    for (const child of children) {
      const isInner = () => child.getRootNode() instanceof ShadowRoot;
      const isStyle = child instanceof HTMLStyleElement, added = addedRules.get(child.sheet);
      if (child instanceof HTMLSlotElement && isInner()) {
        fill(child.assignedNodes({ flatten: true }));
      } else if (isStyle && isInner()) {
        continue;
      } else if (isStyle && added) {
        copy.append(styleWith(textOf(child.sheet.cssRules), inert.importNode(child)));
      } else {
        copy.appendChild(flatCopy(child, rowsOf));
        if (added) copy.append(styleWith(textOf([...added].filter((it) => it?.parentStyleSheet))));
      }
    }
  };
  fill(rowsOf?.get(node) ?? (shadow ?? node).childNodes);
  return copy;
};
const snapshot = () => {
  const root = flatCopy(document.documentElement, allRows());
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
  const isBusy = scrolling > 0 || (isPacing && waits.size > 0);
  if (isBusy && !isLast) return {};
  const root = snapshot(), size = root.textContent.length;
  const hasGrown = size > lastSize, isAwaited = !!selector && !root.querySelector(selector);
  lastSize = Math.max(size, lastSize);
  if (!isLast && (isAwaited || (hasGrown && scroll()))) return {};
  if (isLast && (hasGrown || scrolling)) lacks.add("end");
  const styles = [...document.adoptedStyleSheets.map(sheetText), ...[...scopes].map(scoped)];
  if (styles.length) (root.querySelector("head") ?? root).append(styleWith(styles.join("\n")));
  const html = (document.doctype ? "<!DOCTYPE html>" : "") + root.outerHTML;
  const all = [...(isAwaited ? ["selector"] : []), ...whatItLacks()];
  return { html, url: location.href, lacks: all.join(" ") };
};
Object.defineProperty(window, "__crawler", { value: look, writable: false, enumerable: false });
