"""Read the text of a PDF."""

from contextlib import closing

from crawler.content.documents import ParseError
from crawler.content.text.document import Document
from crawler.content.text.plain import paragraphs


class PdfError(ParseError):
    """A PDF is scanned, locked or broken. The message says which."""


def read_pdf(body: bytes) -> Document:
    import pypdfium2

    locked = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
    blocks = []
    try:
        with closing(pypdfium2.PdfDocument(body)) as pdf:
            title = " ".join(pdf.get_metadata_value("Title").split())
            for number in range(len(pdf)):
                with closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                    blocks += paragraphs(text.get_text_range(), f"page={number + 1}")
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        if getattr(error, "err_code", None) in locked:
            raise PdfError("the PDF is locked with a password") from error
        raise PdfError("the PDF is broken") from error
    if not blocks:
        raise PdfError("the PDF has no text, so it is probably scanned")
    return Document(tuple(blocks), title=title or None)
