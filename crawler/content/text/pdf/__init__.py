"""Read a PDF as a document. PDFium gives words and their places, from which the rest is inferred."""

from contextlib import closing
from itertools import groupby

import pypdfium2
from msgspec.structs import replace

from crawler.content.documents import ParseError
from crawler.content.text.document import Document
from crawler.content.text.markdown_files import read_rendered
from crawler.content.text.pdf import layout, pages, running_heads
from crawler.content.text.pdf.markup import to_html

_LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
_MOST_RANGES = 20


def read_pdf(body: bytes, url: str) -> Document:
    try:
        with closing(pypdfium2.PdfDocument(body)) as pdf:
            title = pages.title(pdf)
            read = [pages.read(pdf, index) for index in range(len(pdf))]
    except pypdfium2.PdfiumError as error:
        why = "locked with a password" if error.err_code in _LOCKED else "broken"
        raise ParseError(f"the PDF is {why}") from error
    size = layout.body_size(line for page in read for line in page.lines)
    running_heads.remove(read, size)
    document = read_rendered(to_html(read, size), url)
    if not document.blocks:
        if any(page.fault == "broken" for page in read):
            raise ParseError("the PDF is broken")
        raise ParseError("the PDF has no text, so it is probably scanned")
    left_out = [
        f"{_named(numbers)} {fault} and left out"
        for fault in ("scanned", "broken")
        if (numbers := [n for n, page in enumerate(read, 1) if page.fault == fault])
    ]
    return replace(document, title=title or document.title, left_out="; ".join(left_out) or None)


def _named(numbers: list[int]) -> str:
    """Such as "pages 2, 5-7 are"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    listed = ", ".join(ranges[:_MOST_RANGES]) + " and more" * (len(ranges) > _MOST_RANGES)
    return f"pages {listed} are" if numbers[1:] else f"page {listed} is"
