"""What the TCP connections of this network namespace know about the path, read through sock_diag."""

import socket
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from enforcers.link.options import unpack

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_SENDING_STATES = 1 << 1 | 1 << 4 | 1 << 8 | 1 << 9  # established, fin-wait-1, close-wait, last-ack
_INFO = 2
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BBBxI48x")
_SOCKET = struct.Struct("=8x16s16s4xQ20x")
# Of tcp_info: snd_mss; unacked, sacked, lost, retrans; total_retrans; notsent_bytes, min_rtt; data_segs_out;
# rwnd_limited.
_TCP_INFO = struct.Struct("=16xI4xIIII60xI40xII4xI16xQ")
_V4_IN_V6 = bytes(10) + b"\xff\xff"


class TcpInfo(NamedTuple):
    segment_bytes: int
    segments_in_flight: int
    waiting_bytes: int  # written by the application and not yet sent
    min_rtt_s: float
    segments_sent: int
    segments_resent: int
    held_by_receiver_s: float  # time spent with the receiver's window full


def connections(addresses: Collection[bytes]) -> dict[int, TcpInfo]:
    """The connections from one of `addresses` to another host, by the kernel's socket cookie."""
    found = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family):
            source, destination, cookie = _SOCKET.unpack_from(message)
            if _address(family, source) not in addresses or _address(family, destination) in addresses:
                continue
            info = unpack(message[_SOCKET.size :]).get(_INFO, b"")
            if len(info) >= _TCP_INFO.size:
                found[cookie] = _connection(*_TCP_INFO.unpack_from(info))
    return found


def _connection(*fields: int) -> TcpInfo:
    mss, unacked, sacked, lost, again, resent, waiting, min_rtt_us, sent, held_us = fields
    return TcpInfo(mss, unacked - sacked - lost + again, waiting, min_rtt_us / 1e6, sent, resent, held_us / 1e6)


def _address(family: int, field: bytes) -> bytes:
    return field[:4] if family == socket.AF_INET else field.removeprefix(_V4_IN_V6)


def _dump(family: int) -> Iterator[bytes]:
    """A kernel without sock_diag, or without this family, answers with an error, and that ends the dump."""
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INFO - 1, _SENDING_STATES)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as diag:
        diag.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            data, at = diag.recv(2**16), 0
            while at < len(data):
                length, kind, _ = _HEADER.unpack_from(data, at)
                if kind != _BY_FAMILY:
                    return
                yield data[at + _HEADER.size : at + length]
                at += length + -length % 4
