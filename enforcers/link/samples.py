"""What one short interval says about the path beyond our qdisc.

Bytes that TCP has in flight are in our queues, on the wire, or queued further on. The first two are known, so the
rest is the downstream queue. Unlike a round-trip time, that count is untouched by our own queueing.
"""

from collections.abc import Mapping
from typing import NamedTuple

from enforcers.link.kernel.tcp import TcpInfo

_UNACKNOWLEDGED_SEGMENTS = 2  # a receiver may hold back the acknowledgement of so many
_RTT_NOISE = 0.25  # long paths bunch acknowledgements, which looks like a queue of this share of their round trip
_HELD = 0.25  # a connection that waits for its receiver for this share of the time says nothing of the path


class QdiscSample(NamedTuple):
    """Our qdisc's side of an interval."""

    elapsed_s: float
    sent_bytes: int
    backlog_bytes: int
    allowed_bit_s: int  # what it would have let the busy classes send


class PathSample(NamedTuple):
    elapsed_s: float
    sent_bytes: int
    allowed_bit_s: int
    downstream_delay_s: float
    segments_sent: int
    segments_resent: int
    backlogged: bool  # some connection has more to send than the network takes


def sample_path(before: Mapping[int, TcpInfo], now: Mapping[int, TcpInfo], qdisc: QdiscSample) -> PathSample:
    sent = resent = 0
    beyond_bytes, backlogged = -float(qdisc.backlog_bytes), False
    for cookie, new in now.items():
        old = before.get(cookie, TcpInfo(0, 0, 0, 0, 0, 0, 0))
        segments = (new.segments_sent - old.segments_sent) % 2**32
        sent += segments
        resent += (new.segments_resent - old.segments_resent) % 2**32
        # A slow reader also holds back acknowledgements, which would look like a queue.
        if segments and new.held_by_receiver_s - old.held_by_receiver_s < _HELD * qdisc.elapsed_s:
            on_the_wire = segments / qdisc.elapsed_s * new.min_rtt_s * (1 + _RTT_NOISE) + _UNACKNOWLEDGED_SEGMENTS
            beyond_bytes += max(0.0, new.segments_in_flight - on_the_wire) * new.segment_bytes
            backlogged |= bool(new.waiting_bytes and new.segments_in_flight)
    delay_s = max(0.0, beyond_bytes) * qdisc.elapsed_s / qdisc.sent_bytes if qdisc.sent_bytes else 0.0
    return PathSample(qdisc.elapsed_s, qdisc.sent_bytes, qdisc.allowed_bit_s, delay_s, sent, resent, backlogged)
