"""Each class's traffic and queueing delay, from successive readings of the kernel's counters."""

import math
from collections import defaultdict
from collections.abc import Mapping

from enforcers.link.kernel.netlink import Counters
from enforcers.link.limits import QueueLimits, divide
from enforcers.link.overlaps import Leaf
from enforcers.link.policy import ClassTraffic
from enforcers.link.samples import QdiscSample

MAX_DELAY_SAMPLES = 1000  # of one class between two reports; the newest are kept
_TRICKLE = 0.01  # of what the link sent


class TrafficMeter:
    """One direction of a link."""

    def __init__(self) -> None:
        self._last: Mapping[int, Counters] = {}
        self._names: dict[int, str] = {}
        self._traffic: defaultdict[str, ClassTraffic] = defaultdict(ClassTraffic)

    def start_from(self, counters: Mapping[int, Counters]) -> None:
        """Sets the baseline, so that what an adopted tree counted before this agent started is not reported."""
        self._last = counters

    def add(
        self,
        counters: Mapping[int, Counters],
        names: Mapping[int, str],
        leaves: Mapping[str, Leaf],
        queues: Mapping[str, QueueLimits],
        rate_bit_s: int,
        elapsed_s: float,
    ) -> QdiscSample:
        """Take a reading. Returns the whole link's traffic since the last one."""
        # A leaf that is draining is no longer in `names`, but its packets are still its class's.
        self._names = {minor: name for minor, name in {**self._names, **names}.items() if minor in counters}
        moved: dict[str, Counters] = {}
        for minor, name in self._names.items():
            if name in queues:
                moved[name] = _sum(moved.get(name, Counters()), _since(self._last.get(minor), counters[minor]))
        self._last = counters
        sent_bit_s = {name: 8 * each.sent_bytes / elapsed_s for name, each in moved.items()}
        for traffic in self._traffic.values():
            traffic.backlog_bytes = 0
        for name, each in moved.items():
            traffic = self._traffic[leaves[name].owner]
            traffic.sent_bytes += each.sent_bytes
            traffic.sent_packets += each.sent_packets
            traffic.dropped_packets += each.drops
            traffic.backlog_bytes += each.backlog_bytes
            for cap in leaves[name].caps:
                self._traffic[cap.name].overlapping_bytes += each.sent_bytes
            if each.backlog_bytes:
                # A burst shorter than the interval drains faster than its average rate: at what the others leave it.
                offered = divide(queues, rate_bit_s, {**sent_bit_s, name: math.inf})[name]
                traffic.delays_s.append(8 * each.backlog_bytes / max(offered, sent_bit_s[name]))
            elif each.sent_bytes:
                traffic.delays_s.append(0.0)
            del traffic.delays_s[:-MAX_DELAY_SAMPLES]
        total = _sum(Counters(), *moved.values())
        busy = [name for name, each in moved.items() if each.sent_bytes > _TRICKLE * total.sent_bytes]
        allowed_bit_s = round(sum(divide(queues, rate_bit_s, dict.fromkeys(busy, math.inf)).values()))
        return QdiscSample(elapsed_s, total.sent_bytes, total.backlog_bytes, allowed_bit_s)

    def take(self) -> defaultdict[str, ClassTraffic]:
        """Each class's traffic since the last call."""
        traffic, self._traffic = self._traffic, defaultdict(ClassTraffic)
        return traffic


def _sum(*counters: Counters) -> Counters:
    return Counters(*map(sum, zip(*counters, strict=True)))


def _since(last: Counters | None, now: Counters) -> Counters:
    if last is None or now.sent_bytes < last.sent_bytes:  # the queue was made anew
        return now
    packets, drops = (now.sent_packets - last.sent_packets) % 2**32, max(0, now.drops - last.drops)
    return Counters(now.sent_bytes - last.sent_bytes, packets, drops, now.backlog_bytes)
