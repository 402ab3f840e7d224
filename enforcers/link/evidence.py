"""What one short interval says about the path beyond our qdisc.

Bytes that TCP has in flight are in our queues, on the wire, or queued further on. The first two are known, so the
rest is the downstream queue. Unlike a round-trip time, that count is untouched by our own queueing.
"""

from collections.abc import Mapping
from typing import NamedTuple

from enforcers.link.tcp import Connection

_UNACKNOWLEDGED_SEGMENTS = 2  # a receiver may hold back the acknowledgement of so many
_RTT_NOISE = 0.25  # long paths bunch acknowledgements, which looks like a queue of this share of their round trip


class Evidence(NamedTuple):
    elapsed_s: float
    sent_bytes: int  # by our qdisc
    downstream_delay_s: float
    segments_sent: int
    segments_resent: int
    pressing: bool  # some connection has more to send than the network takes


def weigh(
    before: Mapping[int, Connection],
    now: Mapping[int, Connection],
    sent_bytes: int,
    backlog_bytes: int,
    elapsed_s: float,
) -> Evidence:
    fresh = Connection(0, 0, 0, 0, 0, 0)
    pairs = [(before.get(cookie, fresh), each) for cookie, each in now.items()]
    active = [(old, new) for old, new in pairs if new.segments_sent != old.segments_sent]
    sent = sum((new.segments_sent - old.segments_sent) % 2**32 for old, new in active)
    resent = sum((new.segments_resent - old.segments_resent) % 2**32 for old, new in active)
    beyond_bytes = -float(backlog_bytes)
    for old, new in active:
        segments_s = (new.segments_sent - old.segments_sent) % 2**32 / elapsed_s
        on_the_wire = segments_s * new.min_rtt_s * (1 + _RTT_NOISE) + _UNACKNOWLEDGED_SEGMENTS
        beyond_bytes += max(0.0, new.segments_in_flight - on_the_wire) * new.segment_bytes
    delay_s = max(0.0, beyond_bytes) * elapsed_s / sent_bytes if sent_bytes else 0.0
    pressing = any(new.waiting_bytes and new.segments_in_flight for _, new in active)
    return Evidence(elapsed_s, sent_bytes, delay_s, sent, resent, pressing)
