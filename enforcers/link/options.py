"""The kernel's option structures (linux/pkt_sched.h and pkt_cls.h) for the qdiscs and filters in use.

pyroute2's own plugins are bypassed: they lack bfifo, overflow in tbf, read u32 keys back wrongly, and cannot replay
the options of a qdisc that they do not know.
"""

import struct
from collections.abc import Mapping

from enforcers.link.filters import Key
from enforcers.link.tree import SPLIT_BURST_BYTES, SPLIT_BYTES_S, HtbClass, LeafQdisc

_TICKS_MS = 15_625  # the packet scheduler's tick is 64 ns
_U32_MAX = 2**32 - 1
_RATE = "xB6xI"  # tc_ratespec: the link layer, and bytes a second
_ETHERNET = 1
_HTB_VERSION = 3
_HTB_CLASS = struct.Struct(f"={_RATE}{_RATE}IIIII")
_HTB_QDISC = struct.Struct("=IIIII")
_TBF = struct.Struct(f"={_RATE}12xIII")
_SELECTOR = struct.Struct("=BxB13x")
_HTB_PARMS, _HTB_INIT, _HTB_RATE64, _HTB_CEIL64 = 1, 2, 6, 7
_TBF_PARMS, _TBF_RATE64, _TBF_BURST = 1, 4, 6
U32_CLASSID, U32_HASH, U32_DIVISOR, U32_SEL, U32_ACT, U32_PCNT, U32_FLAGS = 1, 2, 4, 5, 7, 9, 11
_TERMINAL = 1
_ACT_KIND, _ACT_OPTIONS, _MIRRED_PARMS = 1, 2, 2
_MIRRED = struct.Struct("=8xi8xiI")
_STOLEN, _EGRESS_REDIRECT = 4, 1
_NESTED = 0x8000


def pack(attributes: Mapping[int, bytes]) -> bytes:
    return b"".join(
        struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4) for kind, value in attributes.items()
    )


def unpack(data: bytes) -> dict[int, bytes]:
    attributes, at = {}, 0
    while at + 4 <= len(data):
        length, kind = struct.unpack_from("=HH", data, at)
        attributes[kind & 0x3FFF] = data[at + 4 : at + length]
        at += max(4, length + -length % 4)
    return attributes


def _number(data: bytes) -> int:
    number: int = struct.unpack("=Q" if len(data) == 8 else "=I", data)[0]
    return number


def htb_qdisc(default_minor: int) -> bytes:
    return pack({_HTB_INIT: _HTB_QDISC.pack(_HTB_VERSION, 10, default_minor, 0, 0)})


def replayable_htb_qdisc(options: bytes) -> bytes:
    """HTB dumps its full version number, and takes back only the major one."""
    found = unpack(options)
    return pack({**found, _HTB_INIT: struct.pack("=I", _HTB_VERSION) + found[_HTB_INIT][4:]})


def read_htb_default(options: bytes) -> int:
    minor: int = _HTB_QDISC.unpack(unpack(options)[_HTB_INIT])[2]
    return minor


def htb_class(htb: HtbClass) -> bytes:
    rates = _ETHERNET, min(htb.rate_bytes_s, _U32_MAX), _ETHERNET, min(htb.ceil_bytes_s, _U32_MAX)
    parameters = _HTB_CLASS.pack(*rates, htb.burst_ms * _TICKS_MS, htb.cburst_ms * _TICKS_MS, htb.quantum, 0, htb.prio)
    return pack(
        {
            _HTB_PARMS: parameters,
            _HTB_RATE64: struct.pack("=Q", htb.rate_bytes_s),
            _HTB_CEIL64: struct.pack("=Q", htb.ceil_bytes_s),
        }
    )


def read_htb_class(parent: int, options: bytes) -> HtbClass:
    found = unpack(options)
    _, rate, _, ceil, burst, cburst, quantum, _, prio = _HTB_CLASS.unpack(found[_HTB_PARMS])
    rate = _number(found[_HTB_RATE64]) if _HTB_RATE64 in found else rate
    ceil = _number(found[_HTB_CEIL64]) if _HTB_CEIL64 in found else ceil
    return HtbClass(parent, rate, ceil, round(burst / _TICKS_MS), round(cburst / _TICKS_MS), quantum, prio)


def tbf(rate_bytes_s: int, burst_bytes: int, limit_bytes: int) -> bytes:
    ticks = 1000 * _TICKS_MS * burst_bytes // rate_bytes_s
    return pack(
        {
            _TBF_PARMS: _TBF.pack(_ETHERNET, min(rate_bytes_s, _U32_MAX), limit_bytes, min(ticks, _U32_MAX), 0),
            _TBF_RATE64: struct.pack("=Q", rate_bytes_s),
            _TBF_BURST: struct.pack("=I", burst_bytes),
        }
    )


def queue(wanted: LeafQdisc) -> tuple[str, bytes]:
    """A qdisc's kind and options."""
    if wanted.splits:
        return "tbf", tbf(SPLIT_BYTES_S, SPLIT_BURST_BYTES, wanted.limit_bytes)
    return "bfifo", struct.pack("=I", wanted.limit_bytes)


def read_queue(kind: str, options: bytes) -> LeafQdisc | None:
    """None for a qdisc that `queue` cannot have made."""
    if kind == "bfifo":
        return LeafQdisc(_number(options), splits=False)
    if kind == "tbf":
        _, rate, limit, _, _ = _TBF.unpack(unpack(options)[_TBF_PARMS])
        return LeafQdisc(limit, splits=True) if rate == SPLIT_BYTES_S else None
    return None


def _selector(keys: tuple[Key, ...]) -> bytes:
    packed = (struct.pack("!II", key.mask, key.value) + struct.pack("=ii", key.offset, 0) for key in keys)
    return _SELECTOR.pack(_TERMINAL, len(keys)) + b"".join(packed)


def u32(keys: tuple[Key, ...], classid: int) -> bytes:
    return pack({U32_CLASSID: struct.pack("=I", classid), U32_SEL: _selector(keys)})


def read_u32(options: bytes) -> tuple[tuple[Key, ...], int] | None:
    """A filter's keys and class. None for the tables that u32 lists among its filters."""
    found = unpack(options)
    if U32_SEL not in found:
        return None
    selector = found[U32_SEL]
    keys = tuple(
        Key(*struct.unpack_from("=i", selector, at + 8), *struct.unpack_from("!II", selector, at))
        for at in range(_SELECTOR.size, len(selector), 16)
    )
    return keys, _number(found.get(U32_CLASSID, bytes(4)))


def redirect(keys: tuple[Key, ...], index: int) -> bytes:
    """A u32 filter that hands packets to the egress of another interface."""
    mirred = pack({_MIRRED_PARMS: _MIRRED.pack(_STOLEN, _EGRESS_REDIRECT, index)})
    action = pack({_ACT_KIND: b"mirred\0", _ACT_OPTIONS | _NESTED: mirred})
    return pack({U32_ACT: pack({1: action}), U32_SEL: _selector(keys)})


def read_redirect(options: bytes) -> int | None:
    """The index of the interface to which a u32 filter redirects."""
    action = unpack(unpack(unpack(options).get(U32_ACT, b"")).get(1, b""))
    if action.get(_ACT_KIND) != b"mirred\0":
        return None
    _, direction, index = _MIRRED.unpack(unpack(action[_ACT_OPTIONS])[_MIRRED_PARMS])
    return index if direction == _EGRESS_REDIRECT else None
