"""Formulas as TeX."""

import re
from itertools import islice

from turbohtml import Document, Element, Node, Text

_MAX_DEPTH = 40
_MAX_LINES = 60
_LAYOUTS = {
    "msup": "{%s}^{%s}",
    "msub": "{%s}_{%s}",
    "msubsup": "{%s}_{%s}^{%s}",
    "mover": "{%s}^{%s}",
    "munder": "{%s}_{%s}",
    "munderover": "{%s}_{%s}^{%s}",
    "mfrac": r"\frac{%s}{%s}",
    "mroot": "{%s}^{1/{%s}}",
}
_GROUPS = {
    "msqrt": (r"\sqrt{%s}", ""),
    "mfenced": ("(%s)", ","),
    "mtable": (r"\begin{matrix}%s\end{matrix}", r" \\ "),
    "mtr": ("%s", " & "),
}
_SIMPLE_BASE = re.compile(r"^\{(\w)\}")
_DELIMITED = re.compile(r"\\[(\[](.*)\\[)\]]", re.DOTALL)
# The same formula to TeX, and no tag, link, emphasis or code to a reader that knows no maths.
_HARMLESS = {"<": r"\lt ", "*": r"\ast ", "`": "'", "](": "] ("}
_HARMFUL = re.compile(r"<(?! )|`|\]\(|(?<![ a-z])\*|(?<= )\*(?! )|(?<=[a-z])\*(?![{}])")
_SOURCES = "span.math, div.math, .arithmatex"
_DRAWN = (
    ".MathJax_Preview, .MathJax_Display, .MathJax_SVG_Display, .MJXc-display, .MathJax, "
    ".MathJax_SVG, .MathJax_CHTML, .MathJax_MathML, .MathJax_PHTML"
)
_OPENS = re.compile(r"\$\$|\\\[|\\begin\{")
_ONE_DOLLAR = re.compile(r"""\[\s*['"]\$['"]\s*,|left['"]?\s*:\s*['"]\$['"]""")
# No formula holds its own opening sign, so one that is never closed is not read to the end again.
_IN_TEXT = (
    r"\$\$(?P<display>(?:[^$]|\$(?!\$))++)\$\$|\\\[(?P<brackets>(?:(?!(?<!\\)\\[\[\]]).)++)\\\]"
    r"|(?P<environment>\\begin\{(?P<name>[a-z]+\*?)\}.{1,4000}?\\end\{(?P=name)\})"
    r"|\\\((?P<inline>(?:(?!\\[()]).)++)\\\)"
)
_IN_DOLLARS = r"|(?<!\\)\$(?P<dollars>[^$]++)\$"
_NOT_TYPESET = "pre, code, script, math, .tex2jax_ignore, .mathjax_ignore"


def delimiters(tree: Document) -> re.Pattern[str] | None:
    """What marks a formula in the text of a page that loads MathJax or KaTeX."""
    scripts = tree.select("script:not([type*=json])")
    text = "".join([node.attr("src") or node.text[:3000] for node in scripts])
    lowered = text.lower()
    if not any(name in lowered for name in ("mathjax", "katex", "-chtml.js", "tex-svg")):
        return None
    return re.compile(_IN_TEXT + (_IN_DOLLARS if _ONE_DOLLAR.search(text) else ""), re.DOTALL)


def keep_sources(body: Element) -> None:
    """MathJax leaves a preview, a drawing, MathML and the source. One of them is enough."""
    if body.select_one(f"[class*=th]:is({_SOURCES}, [class*=MathJax])") is None:
        return  # which one pass over the page can tell
    for node in body.select(_SOURCES):
        if found := _DELIMITED.fullmatch(node.text.strip()):
            node.clear()
            node.append(_script(found[1], is_inline=node.tag == "span" and found[0][1] == "("))
    for node in body.select(_DRAWN):
        following = (
            n for n in islice(node.next_siblings, 8) if type(n) is Element or n.text.strip()
        )
        after = next((n for n in following if not (type(n) is Element and n.matches(_DRAWN))), None)
        if type(after) is Element and after.matches('script[type^="math/tex"]'):
            node.extract()
        elif (mathml := node.select_one("math")) is not None and node.parent is not None:
            node.replace_with(mathml)
        elif node.has_class("MathJax_Preview"):
            node.extract()


def mark_formulas(body: Element, formula: re.Pattern[str]) -> None:
    """Put each formula in the text into a script, as MathJax does, so that it is not escaped."""
    texts = [n for n in body.descendants if type(n) is Text and ("$" in n.data or "\\" in n.data)]
    for node in texts:
        if node.parent is None or node.parent.closest(_NOT_TYPESET):
            continue
        text, nodes, end = _with_later_lines(node, formula), list[Node](), 0
        for found in formula.finditer(text):
            kind = found.lastgroup or 0
            script = _script(found[kind], is_inline=kind in ("inline", "dollars"))
            nodes += [Text(text[end : found.start()]), script]
            end = found.end()
        node.replace_with(*nodes, Text(text[end:]))


def _script(source: str, *, is_inline: bool) -> Element:
    kind = "math/tex" if is_inline else "math/tex; mode=display"
    return Element("script", {"type": kind}, [Text(source)])


def _with_later_lines(node: Text, formula: re.Pattern[str]) -> str:
    """A formula may go on after a `<br>`. The lines that it takes leave the tree."""
    text, taken = node.data, []
    for later in islice(node.next_siblings, _MAX_LINES):
        is_open = _OPENS.search(formula.sub("", text))
        if not is_open or not (
            type(later) is Text or (type(later) is Element and later.tag == "br")
        ):
            break
        text += later.text or " "
        taken.append(later)
    if _OPENS.search(formula.sub("", text)):
        return node.data
    for later in taken:
        later.extract()
    return text


def tex(node: Element) -> str:
    """The formula in MathML, or in MathJax's script."""
    formula = node.text
    if node.tag == "math":
        source = node.select_one('annotation[encoding="application/x-tex"]')
        formula = source.text if source is not None else node.attr("alttext") or _convert(node, 0)
    return " ".join(_HARMFUL.sub(lambda found: _HARMLESS[found[0]], formula).split())


def _convert(node: Element, depth: int) -> str:
    children = node.select(":scope > :not(annotation, annotation-xml, mphantom)")
    if not children or depth > _MAX_DEPTH:
        return node.text.strip()
    parts = [_convert(child, depth + 1) for child in children]
    layout = _LAYOUTS.get(node.tag, "")
    if layout.count("%s") == len(parts):
        return _SIMPLE_BASE.sub(r"\1", layout % tuple(parts))
    group, between = _GROUPS.get(node.tag, ("%s", ""))
    return group % between.join(parts)
