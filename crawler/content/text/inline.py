"""Gather one line of text and its inline markup."""

from crawler.content.text import syntax
from crawler.content.text.syntax import MARK

_LONGEST_JOINED = 1000  # Joining code without a limit would take quadratic time.


class Line:
    """Text is kept apart from markup, so that it is escaped once, and in one piece."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._marks: list[str] = []  # for each MARK, its Markdown and then its text

    def mark(self, markdown: str, text: str = "") -> None:
        self.pieces.append(MARK)
        self._marks += markdown, text

    def code(self, text: str) -> None:
        pieces, marks = self.pieces, self._marks
        code = " ".join(text.split())
        if code != text and text[0].isspace():
            pieces.append(" ")
        if not code:
            return
        # Two spans in a row would read as one with backticks inside.
        if marks and pieces[-1] == MARK and marks[-2][-1] == "`":
            if len(marks[-1]) < _LONGEST_JOINED:
                code = marks[-1] + code
                del pieces[-1], marks[-2:]
            else:
                self.mark("<!-- -->")
        pieces.append(MARK)
        marks += syntax.code_span(code), code
        if text[-1].isspace():
            pieces.append(" ")

    def wrap(self, start: int, opening: tuple[str, str], closing: tuple[str, str]) -> None:
        """Put markup around the pieces from `start` on, inside any space at their ends."""
        pieces, marks = self.pieces, self._marks
        content = "".join(pieces[start:])
        if inner := content.strip():
            place = len(marks) - 2 * inner.count(MARK)
            marks[place:place] = opening
            marks += closing
            wrapped = f"{MARK}{inner}{MARK}"
            if inner != content:
                wrapped = " " * content[0].isspace() + wrapped + " " * content[-1].isspace()
            pieces[start:] = (wrapped,)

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
        escaped = line and syntax.escape_line(line)
        if not self._marks:
            return escaped, line
        # In each list, the text between the marks takes the place of their other form.
        markdown, text = ["", *self._marks], [*self._marks, ""]
        self._marks.clear()
        text[::2] = between = line.split(MARK)
        markdown[::2] = between if escaped is line else escaped.split(MARK)
        return "".join(markdown), "".join(text).strip()


def _flanks(outside: str, inside: str) -> bool:
    if outside.isspace() or inside.isspace():
        return True
    return outside != MARK and (inside.isalnum() or (outside != "" and outside in "()[].,:;?="))
