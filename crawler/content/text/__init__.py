"""The main content of a body, as Markdown and as plain text. Nothing here does I/O, but to load a model.

    frame = Frame.learn(sample)          # about SAMPLE_SIZE of a site's (body, content type)
    frame = frame.renewed(later_sample, has_grown=False)    # the same, but after a redesign
    if can_be_document(content_type, url):
        document = extract(ParsedPage(body, content_type, url), frame, content="article", drop=[".ad"])
        file = front_matter(url, document.title, fetched_at, sha256) + document.markdown
        pieces = chunks(document, url, 1000, "markdown")

`extract` raises `ParseError` for a body that can't be read, and its subclass `NoReaderError` for one
that turns out to be no document.
`Frame`, `Document` and `Chunk` are msgspec structs, and are the same in every process. PDFium is
not thread-safe, so a process extracts in one thread at a time.
"""

from crawler.content.text.chunking import Chunk, chunks
from crawler.content.text.document import Document, front_matter, own_address, unpack
from crawler.content.text.extraction import NoReaderError, can_be_document, extract
from crawler.content.text.frame import SAMPLE_SIZE, Frame

__all__ = [
    "SAMPLE_SIZE",
    "Chunk",
    "Document",
    "Frame",
    "NoReaderError",
    "can_be_document",
    "chunks",
    "extract",
    "front_matter",
    "own_address",
    "unpack",
]
