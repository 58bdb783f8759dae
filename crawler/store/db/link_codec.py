"""A page's links as they are stored: by source, each link as its URL's id, or else as text.

A link stays text while a depth, a limit or `nofollow` keeps it out.
"""

from collections.abc import Mapping

import msgspec

from crawler.compat import zstd
from crawler.model.links import LinkGroups

_COMPRESSED_FROM = 400  # bytes
_ZSTD = b"\x28"  # how a frame begins, and no map of MessagePack

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[int, LinkGroups]).decode


def pack(links: Mapping[int, LinkGroups], ids: Mapping[str, int]) -> bytes:
    def numbered(group: list[str]) -> list[int | str]:
        return list(map(ids.get, group, group))

    packed = _encode({source: groups.mapped(numbered) for source, groups in links.items()})
    return packed if len(packed) < _COMPRESSED_FROM else zstd.compress(packed, 1)


def unpack(packed: bytes) -> dict[int, LinkGroups]:
    return _decode(zstd.decompress(packed) if packed.startswith(_ZSTD) else packed)
