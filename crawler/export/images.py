"""The image step of `export webdataset`: decode, resize and encode with Pillow, on all cores."""

import io
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, get_args

from msgspec import Struct

from crawler.errors import CrawlerError, UsageError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from PIL.Image import Image

T = TypeVar("T")
Resize = Literal["border", "keep_ratio", "center_crop"]
Format = Literal["jpg", "png", "webp"]

LARGEST_FILE = 128 << 20
_MOST_PIXELS = 80_000_000
_BATCH_IMAGES, _BATCH_BYTES = 32, 2 << 20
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
    """In order, with a bounded number in flight. None is for a body that is no whole image."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ProcessPoolExecutor(cores, get_context("spawn"), _start_worker)
    waiting: deque[tuple[list[tuple[T, bytes]], Future[list[Picture | None]]]] = deque()

    def finished(leaving: int) -> Iterator[tuple[T, bytes, Picture | None]]:
        while len(waiting) > leaving:
            batch, future = waiting.popleft()
            for (item, content), picture in zip(batch, future.result(), strict=True):
                yield item, content, picture

    try:
        for batch in _batches(items):
            waiting.append((batch, pool.submit(_convert_all, step, [body for _, body in batch])))
            yield from finished(2 * (cores or 1))
        yield from finished(0)
    except BrokenProcessPool as error:
        raise CrawlerError("a process that decodes images died; is memory short?") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(items: Iterable[tuple[T, bytes]]) -> Iterator[list[tuple[T, bytes]]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += len(item[1])
        if len(batch) == _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _convert_all(step: Images, bodies: list[bytes]) -> list[Picture | None]:
    pictures: list[Picture | None] = []
    for body in bodies:
        try:
            pictures.append(_convert(step, body))
        except Exception:  # Pillow's decoders raise errors of every kind for a broken file
            pictures.append(None)
    return pictures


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
