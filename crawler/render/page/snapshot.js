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
// The browser can't write out a shorthand with `var()` of which a part is set again. It leaves the
// values empty, and then the text that the script gave is taken.
const sources = new WeakMap(), EMPTY_VALUE = /[{;] [a-z][a-z-]*: ;/;
after(CSSStyleSheet.prototype, "insertRule", (sheet, [text], at) => void sources.set(sheet.cssRules[at], text));
for (const name of ["replace", "replaceSync"]) {
  after(CSSStyleSheet.prototype, name, (sheet, [text]) => void sources.set(sheet, text));
}
const whole = (text, source) => (source && EMPTY_VALUE.test(text) ? source : text);
const textOf = (rules) => [...rules].map((rule) => whole(rule.cssText, sources.get(rule))).join("\n");
const rulesText = (sheet) => {
  const source = !addedRules.has(sheet) && (sources.get(sheet) ?? sheet.ownerNode?.textContent);
  return whole(textOf(sheet.cssRules), source).replace(/url\("([^"#][^"]*)"\)/g, (same, url) =>
    sheet.href && URL.canParse(url, sheet.href) ? `url("${new URL(url, sheet.href)}")` : same);
};
// Whether its rules can stand in for a linked sheet. Those of another origin may be closed.
const isReadable = (sheet) => {
  try {
    return ![...sheet.cssRules].some((rule) => rule instanceof CSSImportRule);
  } catch {
    return false;
  }
};
const sheetText = (sheet) => {
  const text = sheet.disabled ? "" : rulesText(sheet), media = sheet.media.mediaText;
  return media ? `@media ${media} {\n${text}\n}` : text;
};
let inert;
const styleWith = (text, style = inert.createElement("style")) =>
  Object.assign(style, { textContent: text.replace(/<\/(?=style)/gi, "<\\/") });

// A shadow root's styles go to the head, once for all its likes, and reach only their hosts.
const scopes = new Map();
const scopeOf = (root) => {
  const own = [...root.styleSheets].filter((sheet) => !sheet.href || isReadable(sheet));
  const text = [...own, ...root.adoptedStyleSheets].map(sheetText).join("\n");
  return text && (scopes.get(text) ?? scopes.set(text, scopes.size + 1).get(text));
};
const scoped = ([text, number]) =>
  `@scope ([data-shadow="${number}"]) {\n${text
    .replace(/:host\(((?:[^()]|\([^()]*\))*)\)/g, ":scope:is($1)")
    .replace(/:host(?![\w-])/g, ":scope")
    .replace(/(?:slot[^\s:]*)?::slotted\(/g, ":is(")}\n}`;

// What a script puts into a field is in no attribute.
const copyState = (field, copy) => {
  if (field instanceof HTMLOptionElement) copy.toggleAttribute("selected", field.selected);
  else if (!(field instanceof HTMLInputElement) || /password|file/.test(field.type)) return;
  else if (/checkbox|radio/.test(field.type)) copy.toggleAttribute("checked", field.checked);
  else if (field.value !== field.defaultValue) copy.setAttribute("value", field.value);
};

// The tree as it is shown: a shadow root in place of its host's children, and slots filled.
const flatCopy = (node, rowsOf) => {
  inert ??= document.implementation.createHTMLDocument();
  const copy = inert.importNode(node, node instanceof HTMLTemplateElement);
  const shadow = shadows.get(node) ?? node.shadowRoot, scope = shadow && scopeOf(shadow);
  if (scope) copy.setAttribute("data-shadow", scope);
  copyState(node, copy);
  if (node instanceof HTMLTextAreaElement) return Object.assign(copy, { textContent: node.value });
  const fill = (children, copy) => {
    for (const child of children) {
      const isInner = () => child.getRootNode() instanceof ShadowRoot;
      const isStyle = child instanceof HTMLStyleElement, added = addedRules.get(child.sheet);
      const isLinked = child instanceof HTMLLinkElement && child.sheet;
      if (child instanceof HTMLSlotElement && isInner()) {
        const isStyled = child.className || getComputedStyle(child).display !== "contents";
        const given = child.assignedNodes();
        fill(given.length ? given : child.childNodes, isStyled ? copy.appendChild(inert.importNode(child)) : copy);
      } else if ((isStyle || (isLinked && isReadable(child.sheet))) && isInner()) {
        continue;
      } else if (isLinked && child.href.startsWith("blob:") && isReadable(child.sheet)) {
        copy.append(styleWith(sheetText(child.sheet)));
      } else if (isStyle && added) {
        copy.append(styleWith(rulesText(child.sheet), inert.importNode(child)));
      } else {
        copy.appendChild(flatCopy(child, rowsOf));
        if (added) copy.append(styleWith(textOf([...added].filter((it) => it?.parentStyleSheet))));
      }
    }
  };
  fill(rowsOf?.get(node) ?? (shadow ?? node).childNodes, copy);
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
  const isBusy = scrolling.size > 0 || (isPacing && waits.size > 0);
  if (isBusy && !isLast) return {};
  const root = snapshot(), size = root.textContent.length;
  const hasGrown = size > lastSize, isAwaited = !!selector && !root.querySelector(selector);
  lastSize = Math.max(size, lastSize);
  if (!isLast && (isAwaited || (hasGrown && scroll()))) return {};
  if (isLast && (hasGrown || scrolling.size)) lacks.add("end");
  const styles = [...document.adoptedStyleSheets.map(sheetText), ...[...scopes].map(scoped)];
  if (styles.length) (root.querySelector("head") ?? root).append(styleWith(styles.join("\n")));
  const html = (document.doctype ? "<!DOCTYPE html>" : "") + root.outerHTML;
  const all = [...(isAwaited ? ["selector"] : []), ...whatItLacks()];
  return { html, url: location.href, lacks: all.join(" ") };
};
Object.defineProperty(window, "__crawler", { value: look, writable: false, enumerable: false });
