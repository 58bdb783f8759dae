"""Formulas as TeX."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turbohtml import Element

_MAX_DEPTH = 40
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
_HARMLESS = str.maketrans({"<": r"\lt ", "*": r"\ast ", "`": "'"})


def tex(node: "Element") -> str | None:
    """The formula in MathML, or in MathJax's script or delimiters. None if there is none."""
    if node.tag == "math":
        source = node.select_one('annotation[encoding="application/x-tex"]')
        formula = source.text if source is not None else node.attr("alttext") or _convert(node, 0)
    elif node.tag == "script":
        formula = node.text
    elif found := _DELIMITED.fullmatch(node.text.strip()):
        formula = found[1]
    else:
        return None
    return " ".join(formula.translate(_HARMLESS).replace("](", "] (").split())


def _convert(node: "Element", depth: int) -> str:
    children = node.select(":scope > :not(annotation, annotation-xml, mphantom)")
    if not children or depth > _MAX_DEPTH:
        return node.text.strip()
    parts = [_convert(child, depth + 1) for child in children]
    layout = _LAYOUTS.get(node.tag, "")
    if layout.count("%s") == len(parts):
        return _SIMPLE_BASE.sub(r"\1", layout % tuple(parts))
    group, between = _GROUPS.get(node.tag, ("%s", ""))
    return group % between.join(parts)
