"""Small PDFs, with each text where a test puts it."""

FONTS = {"R": "Helvetica", "B": "Helvetica-Bold", "M": "Courier"}
SCAN = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
LOCK = f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>"


def at(x: float, y: float, text: str, size: float = 10, font: str = "R") -> str:
    """`y` is counted from the top of a page of 600 by 800 points."""
    return f"BT /{font} {size} Tf {x} {800 - y} Td <{text.encode('cp1252').hex()}> Tj ET\n"


def lines(x: float, y: float, *texts: str, **style) -> str:
    return "".join(at(x, y + 12 * n, text, **style) for n, text in enumerate(texts))


def drawn(*pages: str, trailer: str = "", box: str = "0 0 600 800") -> bytes:
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    fonts = "".join(
        f"/{key}<</Type/Font/Subtype/Type1/BaseFont/{name}/Encoding/WinAnsiEncoding>>"
        for key, name in FONTS.items()
    )
    for stream in pages:
        rest = f"/Resources<</Font<<{fonts}>>>>/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[{box}]{rest}>>")
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
    body = "".join(f"{number} 0 obj\n{item}\nendobj\n" for number, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def pdf(*pages: str, trailer: str = "") -> bytes:
    """One line on each page."""
    return drawn(*(at(20, 300, text) for text in pages), trailer=trailer)
