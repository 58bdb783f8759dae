"""Gather one line of text and its inline markup."""

from crawler.content.text import syntax
from crawler.content.text.syntax import MARK

_LONGEST_JOINED = 1000  # Joining code without a limit would take quadratic time.


class Line:
    """Text is kept apart from markup, so that it is escaped once, and in one piece."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.marks: list[tuple[str, str]] = []  # for each MARK, its Markdown and its text

    def mark(self, markdown: str, text: str = "") -> None:
        self.pieces.append(MARK)
        self.marks.append((markdown, text))

    def code(self, text: str) -> None:
        code = " ".join(text.split())
        if text[:1].isspace():
            self.pieces.append(" ")
        if code:
            # Two spans in a row would read as one with backticks inside.
            joined = self.pieces and self.pieces[-1][-1:] == MARK and self.marks[-1][0][-1:] == "`"
            if joined and len(self.marks[-1][1]) < _LONGEST_JOINED:
                code = self.marks[-1][1] + code
                self.marks[-1] = (syntax.code_span(code), code)
            else:
                if joined:
                    self.mark("<!-- -->")
                self.mark(syntax.code_span(code), code)
            if text[-1].isspace():
                self.pieces.append(" ")

    def wrap(self, start: int, opening: tuple[str, str], closing: tuple[str, str]) -> None:
        """Put markup around the pieces from `start` on, inside any space at their ends."""
        content = "".join(self.pieces[start:])
        if inner := content.strip():
            self.marks.insert(len(self.marks) - inner.count(MARK), opening)
            self.marks.append(closing)
            before, after = " " * content[0].isspace(), " " * content[-1].isspace()
            self.pieces[start:] = [f"{before}{MARK}{inner}{MARK}{after}"]

    def emphasise(self, start: int, stars: str, following: str) -> None:
        """Stars count as emphasis only between certain characters. Elsewhere it is left out."""
        content = "".join(self.pieces[start:])
        preceding = (self.pieces[start - 1][-1:] if start else "") or " "
        if start > 1 and not self.pieces[start - 1]:
            preceding = self.pieces[start - 2][-1:]
        if _flanks(preceding, content[:1]) and (
            content[-1:].isalnum() or _flanks(following, content[-1:])
        ):
            self.wrap(start, (stars, ""), (stars, ""))

    def take(self) -> tuple[str, str]:
        """The line's Markdown and text. It is then empty again."""
        line = " ".join("".join(self.pieces).split())
        self.pieces.clear()
        if not self.marks:
            return line and syntax.escape_line(line), line
        markdown, text = zip(*self.marks, strict=True)
        self.marks.clear()
        escaped, template = syntax.escape_line(line), _template(line)
        in_markdown = template if escaped is line else _template(escaped)
        return in_markdown % markdown, (template % text).strip()


def _flanks(outside: str, inside: str) -> bool:
    if outside.isspace() or inside.isspace():
        return True
    return outside != MARK and (inside.isalnum() or (outside != "" and outside in "()[].,:;?="))


def _template(line: str) -> str:
    return line.replace("%", "%%").replace(MARK, "%s")
