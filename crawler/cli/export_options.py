"""The options of `export`."""

from argparse import ArgumentParser
from typing import get_args

from crawler.export import images
from crawler.export.formats import FORMATS


def add(parser: ArgumentParser) -> None:
    parser.add_argument("format", choices=FORMATS, metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument(
        "dest",
        metavar="DEST",
        help="a folder for files, webdataset and warc; else a file, or - for stdout",
    )
    parser.add_argument(
        "--events", action="store_true", help="jsonl, csv, parquet: a row for each event, not URL"
    )
    parser.add_argument(
        "--name", metavar="TEMPLATE", help="files: names from list columns, such as '{label}/{id}'"
    )
    add = parser.add_argument_group("webdataset").add_argument
    add("--caption", metavar="COLUMN", help="default: the column named caption, text or alt")
    add("--shard-size", type=int, metavar="N", help="samples in a shard; default: 10000")
    add("--check-images", action="store_true", help="leave out bodies that are no whole image")
    add("--image-size", type=int, metavar="PIXELS", help="resize, and encode anew")
    add("--resize", choices=get_args(images.Resize), help="default: border")
    add("--image-format", choices=get_args(images.Format), help="encode anew; default: jpg")
    add("--image-quality", type=int, metavar="1-100", help="default: 95")
