"""Crafted packets, to see which class a link puts them in. No host has their MAC address, so the router drops them."""

import ipaddress
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

from setpoint.lab.end import End

PACKET_BYTES = 1414  # as a qdisc counts it, with the Ethernet header
_NOBODY = b"\x02\x00\x00\x00\x00\x01"
_OTHER_PORT = 60001
_OTHER_ADDRESS = {4: "192.0.2.1", 6: "2001:db8:ffff::1"}
_NUMBERS = {"tcp": 6, "udp": 17, "sctp": 132}


class Packet(NamedTuple):
    """To `address` and `port`, or from them if it is a reply."""

    address: str
    protocol: str
    port: int
    dscp: int
    reply: bool = False


def send(end: End, packets: Iterable[Packet]) -> None:
    with end.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        for packet in packets:
            ethertype = 0x86DD if ":" in packet.address else 0x0800
            wire.sendto(encode(packet), (end.interface, ethertype, 0, 0, _NOBODY))


def encode(packet: Packet) -> bytes:
    address, size = ipaddress.ip_address(packet.address), PACKET_BYTES - 14
    order = -1 if packet.reply else 1
    addresses = b"".join([ipaddress.ip_address(_OTHER_ADDRESS[address.version]).packed, address.packed][::order])
    ports = struct.pack("!HH", *[_OTHER_PORT, packet.port][::order])
    if address.version == 4:
        header = struct.pack("!BBH4xBB2x", 0x45, packet.dscp << 2, size, 1, _NUMBERS.get(packet.protocol, 1))
    else:
        header = struct.pack("!IHBB", 6 << 28 | packet.dscp << 22, size - 40, _NUMBERS.get(packet.protocol, 58), 1)
    return (header + addresses + ports).ljust(size, b"\0")
