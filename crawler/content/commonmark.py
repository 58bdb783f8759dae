"""Parsing a Markdown file so that none of it is lost.

The parser gets `prepared` source, and the HTML that comes of it is `contained` before it is read.
"""

import re

from pyromark import Markdown, Options
from pyromark.event import Event, LinkDef

from crawler.content.documents import ParseError

OPTIONS = Options.ENABLE_TABLES | Options.ENABLE_FOOTNOTES | Options.ENABLE_STRIKETHROUGH
PARSER = Markdown(options=OPTIONS)
FRONT_MATTER = re.compile(
    r"(---|\+\+\+) *\n(?: *(?:#[^\n]*)?\n)*+"  # comments may come before the first key or table
    r"""(?P<fields>(?:[\w.$-]+ *[:=]|(["'])[^\n]*?\3 *[:=]|\[+[\w.]+\]+\n).*?\n)"""
    r"(?:\1|\.\.\.) *(?:\n|\Z)",
    re.DOTALL,
)
MAX_LINK_TEXT = 16 << 20

# These HTML blocks go on until their end, however far away that is (CommonMark 4.6, kinds 1 to 5).
_LONG_BLOCK = re.compile(
    r"\n[ \t>*+\d.)-]*+(?=<(?:(pre|script|style|textarea)(?![^\s>])|(!--|\?|!\[CDATA\[|![a-z])))",
    re.IGNORECASE,
)
_ENDS = {"!--": "-->", "?": "?>", "![CDATA[": "]]>"}
_END_IN_CAPITALS = re.compile(r"</(?![a-z]+>)(?i:pre|script|style|textarea)>")
_MARK = "\ufdd0"  # a noncharacter, which Unicode keeps for a program's own use
_MARKED = re.compile(rf"{_MARK}(?:(?:<|&lt;)/\w+(?:>|&gt;))?")

# An HTML parser sees no links inside these elements.
_CODE = ("script", "style")
_OPAQUE = (*_CODE, "title", "textarea", "xmp", "iframe", "noembed", "noframes", "template")
_OPAQUE_NAME = rf"(?:{'|'.join(_OPAQUE)}|plaintext|frameset)(?![^\s/>])"
# A quote that is still open where a line begins with a tag was left open by mistake.
_TAG_REST = (
    r"""(?:[^<>=]++|=\s*+(?:"(?:[^"\n]++|\n(?!<))*+"|'(?:[^'\n]++|\n(?!<))*+'|(?!["'])))*+>"""
)
_CLOSED = (
    r"[^<]++|<!(?=--).*?-->|<[!?](?!--)[^<>]*+>",
    rf"</?+(?!{_OPAQUE_NAME})[a-z]{_TAG_REST}",
    *(rf"<{name}\b(?:(?!<{name}\b).)*?</{name}\s*>" for name in _CODE),
    *(rf"<{name}\b{_TAG_REST}[^<]*+</{name}\s*>" for name in _OPAQUE),
)
_UP_TO_OPEN = re.compile(
    rf"((?:{'|'.join(_CLOSED)})*+)(?:(<(iframe|script)\s(?=[^<>]*\bsrc\s*=){_TAG_REST})|(<)|\Z)",
    re.DOTALL | re.IGNORECASE,
)


def prepared(source: str) -> str:
    """The source after one more line, which is blank. Raises ParseError past a limit."""
    # The parser knows a block's end tag only in lower case, so it is given a second one.
    source = _END_IN_CAPITALS.sub(lambda tag: tag[0] + _MARK + tag[0].lower(), source)
    source = _LONG_BLOCK.sub(_marked_if_endless, f"\n{source}")
    # Once references have yielded as many bytes as the source has, the parser takes the rest for
    # text, and does not say so. Blanks make the source long enough.
    definitions = PARSER.reference_definitions(source).values() if "]:" in source else ()
    most = source.count("[") * max(map(_size, definitions), default=0)
    source = f"{' ' * min(most, MAX_LINK_TEXT)}{source}"
    if most > MAX_LINK_TEXT and sum(map(_link_size, PARSER.events(source))) >= MAX_LINK_TEXT:
        raise ParseError(f"its links add up to more than {MAX_LINK_TEXT >> 20} MiB")
    return source


def contained(html: str) -> str:
    """A tag or comment that would hide the markup after it becomes text, as most do on GitHub.

    One that loads something is closed instead.
    """

    def mended(found: re.Match[str]) -> str:
        closed, loading, name, left_open = found.groups()
        return closed + (f"{loading}</{name}>" if loading else "&lt;" if left_open else "")

    # Each comment after the last `-->` would be searched to the end, in quadratic time.
    head, end, tail = unmarked(html).rpartition("-->")
    return _UP_TO_OPEN.sub(mended, head + end + tail.replace("<!--", "&lt;!--"))


def unmarked(html: str) -> str:
    return _MARKED.sub("", html) if _MARK in html else html


def _marked_if_endless(indent: re.Match[str]) -> str:
    """After the mark, the tag no longer begins its line, and so begins no block."""
    end = f"</{indent[1].lower()}>" if indent[1] else _ENDS.get(indent[2], ">")
    return indent[0] if indent.string.find(end, indent.end()) >= 0 else indent[0] + _MARK


def _size(definition: LinkDef) -> int:
    return len(f"{definition['dest']}{definition['title'] or ''}".encode())


def _link_size(event: Event) -> int:
    match event:
        case {"Start": {"Link": dict(link)} | {"Image": dict(link)}}:
            return len(f"{link['dest_url']}{link['title']}".encode())
    return 0
