"""Flows as u32 filters, which compare masked 32-bit words at fixed offsets of the IP packet.

The kernel counts offsets from the IP header, so the same filters serve frames with and without VLAN tags.
"""

import itertools
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from enforcers.link.policy import PROTOCOLS, Flow


class Key(NamedTuple):
    offset: int
    mask: int
    value: int


class Encapsulation(IntEnum):
    """What lies before the IP header that a filter reads. They are tried in this order."""

    NONE = 0
    VXLAN_OVER_IPV4 = 1
    VXLAN_OVER_IPV6 = 2


class IpLayout(NamedTuple):
    """Where one version of IP keeps its fields."""

    ethertype: int
    dscp_shift: int
    protocol: tuple[int, int]  # offset and shift
    addresses: tuple[int, int]
    ports: int
    ports_are_there: tuple[Key, ...]


ANY = Key(0, 0, 0)
_NO_OPTIONS = Key(0, 0x0F000000, 0x05000000)
_FIRST_FRAGMENT = Key(4, 0x00001FFF, 0)
_HEADERS = {
    4: IpLayout(0x0800, 18, (8, 16), (12, 16), 20, (_NO_OPTIONS, _FIRST_FRAGMENT)),
    6: IpLayout(0x86DD, 22, (4, 8), (8, 24), 40, ()),
}
_UDP_BYTES = _VXLAN_BYTES = 8
_ETHERNET_BYTES = 14
_VXLAN_FLAGS = 0x7F000000, 0x08000000  # a mask and a value; the highest bit announces a group policy


def selectors(flow: Flow, encapsulation: Encapsulation = Encapsulation.NONE) -> list[tuple[Key, ...]]:
    """A packet is in the flow if it matches every key of any one selector."""
    found = [(version, keys) for version in _HEADERS for keys in _selectors(flow, version)]
    if encapsulation == Encapsulation.NONE:
        return [keys for _, keys in found]
    outer = 4 if encapsulation == Encapsulation.VXLAN_OVER_IPV4 else 6
    return [_inside_vxlan(outer, version, keys) for version, keys in found]


def _inside_vxlan(outer: int, inner: int, keys: tuple[Key, ...]) -> tuple[Key, ...]:
    """VXLAN is known by its header and the frame after it, since networks differ in its port."""
    (udp,) = _selectors(Flow(protocol="udp"), outer)
    vxlan = _HEADERS[outer].ports + _UDP_BYTES
    ethertype = vxlan + _VXLAN_BYTES + _ETHERNET_BYTES - 2
    tunnel = [*udp, *_HEADERS[outer].ports_are_there, Key(vxlan, *_VXLAN_FLAGS)]
    tunnel.append(Key(ethertype, 0xFFFF0000, _HEADERS[inner].ethertype << 16))
    for offset, mask, value in keys:  # the inner packet starts in the middle of a word, and tc takes only whole words
        tunnel.append(Key(ethertype + offset, mask >> 16, value >> 16))
        tunnel.append(Key(ethertype + offset + 4, (mask & 0xFFFF) << 16, (value & 0xFFFF) << 16))
    return _merged(tunnel)


def _selectors(flow: Flow, version: int) -> list[tuple[Key, ...]]:
    header = _HEADERS[version]
    choices: list[list[tuple[Key, ...]]] = [[(Key(0, 0xF0000000, version << 28),)]]
    if network := flow.network:
        if network.version != version:
            return []
        address, mask = network.network_address.packed, network.netmask.packed
        choices.append([_address_keys(offset, address, mask) for offset in header.addresses])
    if flow.protocols:
        offset, shift = header.protocol
        numbers = [PROTOCOLS["icmpv6" if (name, version) == ("icmp", 6) else name] for name in flow.protocols]
        choices.append([(Key(offset, 0xFF << shift, number << shift),) for number in numbers])
    if flow.dscp is not None:
        choices.append([(Key(0, 0x3F << header.dscp_shift, flow.dscp << header.dscp_shift),)])
    if flow.ports:
        choices.append(
            [
                (*header.ports_are_there, Key(header.ports, mask << shift, port << shift))
                for port, mask in _port_prefixes(*flow.ports)
                for shift in (0, 16)
            ]
        )
    return list(dict.fromkeys(_merged(itertools.chain(*choice)) for choice in itertools.product(*choices)))


def _address_keys(offset: int, address: bytes, mask: bytes) -> tuple[Key, ...]:
    return tuple(
        Key(offset + at, int.from_bytes(mask[at : at + 4]), int.from_bytes(address[at : at + 4]))
        for at in range(0, len(address), 4)
    )


def _port_prefixes(first: int, last: int) -> Iterator[tuple[int, int]]:
    """The fewest (port, mask) pairs that cover a range."""
    while first <= last:
        size = first & -first or 0x10000
        while size > last - first + 1:
            size //= 2
        yield first, 0x10000 - size
        first += size


def _merged(keys: Iterable[Key]) -> tuple[Key, ...]:
    """One key for each word, as tc also packs them."""
    words: dict[int, Key] = {}
    for offset, mask, value in keys:
        if mask:
            word = words.get(offset, ANY)
            words[offset] = Key(offset, word.mask | mask, word.value | value)
    return tuple(sorted(words.values()))
