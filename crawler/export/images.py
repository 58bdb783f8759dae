"""The image step of `export webdataset`: decode, resize and encode with Pillow, on all cores."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, get_args

from msgspec import Struct

from crawler.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
Resize = Literal["border", "keep_ratio", "center_crop"]
Format = Literal["jpg", "png", "webp"]

LARGEST_FILE = 128 << 20
_MOST_PIXELS = 80_000_000
_MEMORY_LIMIT = 2 << 30  # for a few copies of that many pixels
# Pillow knows many more, and for some of them it starts other programs.
_DECODERS = (".jpg", ".png", ".webp", ".gif", ".bmp", ".tif", ".avif")
_ENCODERS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}


class Images(Struct, frozen=True, kw_only=True):
    """Leave out what does not decode. With a `size` or a `format`, encode the rest anew."""

    size: int | None = None
    resize: Resize = "border"
    format: Format | None = None
    quality: int = 95

    def __post_init__(self) -> None:
        if not (self.size is None or 1 <= self.size <= 8192) or not 1 <= self.quality <= 100:
            raise UsageError("an image's size goes from 1 to 8192, and its quality from 1 to 100")
        if self.resize not in get_args(Resize) or self.format not in (None, *_ENCODERS):
            raise UsageError(f"resize is one of {get_args(Resize)}, format of {get_args(Format)}")

    @property
    def encoded_as(self) -> str | None:
        return self.format or ("jpg" if self.size else None)


class Picture(NamedTuple):
    content: bytes | None  # None if the original stands
    size: tuple[int, int]
    original_size: tuple[int, int]


def process(
    step: Images, items: Iterable[tuple[T, bytes]]
) -> Iterator[tuple[T, bytes, Picture | None]]:
    """In order. None is for a body that is no whole image, or whose decoder fails in any other way."""
    from crawler.isolation.pool import Call, Pool

    calls = (((item, body), Call((step, body), len(body))) for item, body in items)
    quiet = partial(warnings.simplefilter, "ignore")  # Pillow warns of each odd file
    with closing(Pool(preload=["PIL.ImageOps"], prepare=[quiet], memory=_MEMORY_LIMIT)) as pool:
        for (item, body), picture in pool.map(_convert, calls):
            yield item, body, picture if isinstance(picture, Picture) else None


def _convert(step: Images, body: bytes) -> Picture:
    from PIL import Image, ImageOps

    known = Image.registered_extensions()
    image: Image.Image = Image.open(
        io.BytesIO(body), formats=[known[ending] for ending in _DECODERS if ending in known]
    )
    original_size = _checked(image.size)
    if step.size:
        image.draft(None, (2 * step.size, 2 * step.size))  # a large JPEG decodes at a fraction
    image.load()
    if step.encoded_as is None:
        return Picture(None, original_size, original_size)
    ImageOps.exif_transpose(image, in_place=True)
    image = _resized(_opaque(image), step)
    image.save(encoded := io.BytesIO(), _ENCODERS[step.encoded_as], quality=step.quality)
    return Picture(encoded.getvalue(), image.size, original_size)


def _checked(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > _MOST_PIXELS:
        raise ValueError("too many pixels")
    return size


def _opaque(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith("I;16"):  # a plain conversion would clip it to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()  # a colour profile may describe the mode that it had
    return image


def _resized(image: "Image", step: Images) -> "Image":
    from PIL import Image, ImageOps

    if step.size is None:
        return image
    square, lanczos = (step.size, step.size), Image.Resampling.LANCZOS
    if step.resize == "center_crop":
        return ImageOps.fit(image, square, lanczos)
    scale = step.size / (max if step.resize == "border" else min)(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    image = image.resize(_checked((width, height)), lanczos)
    if step.resize == "keep_ratio":
        return image
    canvas = Image.new("RGB", square, "white")
    canvas.paste(image, ((step.size - width) // 2, (step.size - height) // 2))
    return canvas
