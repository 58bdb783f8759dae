"""Which addresses a URL from a list or a page may lead us to, and patterns that name hosts."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import ada_url

_NAT64 = ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ip_network("::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Clouds serve metadata at these, which `ipaddress` calls global.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class AddressGuard:
    def __init__(self, allowed_ranges: tuple[str, ...]) -> None:
        self._allowed = [ip_network(cidr, strict=False) for cidr in allowed_ranges]

    def permits(self, address: str) -> bool:
        written = ip_address(address.partition("%")[0])
        real = _unwrap(written)
        if any(written in network or real in network for network in self._allowed):
            return True
        if real.version == 6 and real not in _GLOBAL_UNICAST:
            return False
        if any(real in network for network in _INTERNAL):
            return False
        return real.is_global and not real.is_multicast


def _unwrap(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address inside an IPv6 one, since `ipaddress` judges only the wrapper."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64 or (address in _IPV4_COMPATIBLE and int(address) > 1):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def is_loopback(hostname: str) -> bool:
    """By its spelling alone. RFC 6761 keeps `localhost` and the names below it for this machine."""
    try:
        return _unwrap(ip_address(hostname.strip("[]"))).is_loopback
    except ValueError:
        return hostname.rstrip(".").rpartition(".")[2] == "localhost"


def host_pattern(typed: str) -> str:
    """A glob for hosts, spelled as normalised URLs spell them."""
    pattern = typed.strip().lower().rstrip("/")
    if pattern.startswith("[") and pattern.endswith("]") and ":" in pattern:
        return pattern[1:-1]
    scheme, slashes, authority = pattern.rpartition("://")
    if not authority.isascii():
        name, colon, port = authority.partition(":")
        authority = ada_url.idna.encode(name.encode(errors="replace")).decode() + colon + port
    return scheme + slashes + authority
