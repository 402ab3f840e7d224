"""Keeps one link at its policy: applies it, repairs it, measures it and tracks its path."""

import contextlib
import copy
import math
import time
from collections import deque
from typing import NamedTuple

from enforcers.link.errors import LinkError
from enforcers.link.evidence import Sent, weigh
from enforcers.link.kernel import tcp
from enforcers.link.kernel.netlink import Netlink
from enforcers.link.limits import limits
from enforcers.link.meter import Meter
from enforcers.link.overlaps import layout
from enforcers.link.path import PathTracker
from enforcers.link.policy import UNMATCHED, ClassTraffic, LinkPolicy, LinkReport
from enforcers.link.shaper import Shaper
from enforcers.link.tree import Tree, build_tree
from enforcers.link.tunnels import blind_spots
from engine.lease import Lease

TICK_S = 0.125
REPAIR_S = 1.0
REPAIR_SHARE = 0.1  # of a core at most: reading thousands of filters back takes a large part of a second
TUNNELS_S = 5.0  # between two listings of all interfaces, of which a node may have hundreds
MAX_EVENTS = 100  # between two reports; the newest are kept
_NOTHING = Sent(0, 0, 0, 0)


class Shape(NamedTuple):
    """A policy at the rate to which the link is shaped."""

    policy: LinkPolicy
    rate_bit_s: int
    egress: Tree
    ingress: Tree  # the path that is followed is the outward one, so this is at the policy's rate


def _shape(policy: LinkPolicy, rate_bit_s: int) -> Shape:
    return Shape(policy, rate_bit_s, build_tree(policy, rate_bit_s), build_tree(policy))


def _counted_bytes(traffic: ClassTraffic) -> int:
    return traffic.sent_bytes + traffic.overlapping_bytes


class Keeper:
    """Its methods block, and all belong to one thread."""

    def __init__(self, netlink: Netlink, shaper: Shaper) -> None:
        self._netlink = netlink
        self._shaper = shaper
        self._lease: Lease[LinkPolicy | None] = Lease(None)
        self._shape: Shape | None = None
        self._path: PathTracker | None = None
        self._egress, self._ingress = Meter(), Meter()
        self._addresses: set[bytes] = set()
        self._connections: dict[int, tcp.Connection] | None = None
        self._unweighed = _NOTHING
        self._events: deque[str] = deque(maxlen=MAX_EVENTS)
        self._fault: str | None = None
        self._refusal: str | None = None  # of a policy, since the last report
        self._notes: list[str] = []
        self._reported_at = self._metered_at = time.monotonic()
        self._repair_due = self._tunnels_due = -math.inf

    def knobs(self) -> dict[str, object] | None:
        return self._shape.policy.model_dump() if self._shape else None

    def configure(self, knobs: dict[str, object], expires_s: float | None = None) -> None:
        """Returns once the policy is in force. If it cannot be, this raises and the link is as it was."""
        policy = LinkPolicy.model_validate(knobs)
        try:
            self._change(policy)
        except LinkError as error:
            self._refusal = str(error)
            raise
        self._refusal = None
        self._lease.set(policy, expires_s)

    def report(self) -> LinkReport:
        self._meter()
        now = time.monotonic()
        interval_s, self._reported_at = now - self._reported_at, now
        outward, inward = self._egress.take(), self._ingress.take()
        quiet = ClassTraffic(0, 0, 0, 0, [])
        # Limits bind each direction alone, so a class is judged by its busier one.
        classes = {
            name: max(outward.get(name, quiet), inward.get(name, quiet), key=_counted_bytes)
            for name in (sorted({UNMATCHED, *self._shape.policy.classes}) if self._shape else ())
        }
        events = list(self._events)
        self._events.clear()
        refusal, self._refusal = self._refusal, None
        return LinkReport(
            interval_s=interval_s,
            rate_bit_s=self._shape.rate_bit_s if self._shape else 0,
            path_bit_s=self._path.path_bit_s if self._path else None,
            downstream_delay_s=self._path.downstream_delay_s if self._path else 0.0,
            classes=classes,
            events=events,
            fault=self._fault or refusal,
            notes=self._notes if self._shape else [],
        )

    def tick(self) -> None:
        if self._shape is None or self._path is None:
            return
        try:
            self._watch_path(self._path)
            if self._lease.value != self._shape.policy:
                self._expire()
            elif self._path.rate_bit_s != self._shape.rate_bit_s:
                self._shape = _shape(self._shape.policy, self._path.rate_bit_s)
                self._shaper.apply(self._shape.egress, self._shape.ingress)
            elif time.monotonic() >= self._repair_due:
                self._repair(self._shape)
        except (LinkError, OSError) as error:
            self._set_fault(str(error))

    def _change(self, policy: LinkPolicy) -> None:
        old, path = self._shape, copy.deepcopy(self._path) or PathTracker(policy)
        path.set_policy(policy)
        new = _shape(policy, path.rate_bit_s)
        self._meter()
        try:
            self._shaper.apply(new.egress, new.ingress)
        except LinkError:
            with contextlib.suppress(LinkError, OSError):  # what cannot be undone now is left to the next repair
                if old:
                    self._shaper.apply(old.egress, old.ingress)
                else:
                    self._shaper.release()
            raise
        self._shape, self._path, self._tunnels_due = new, path, -math.inf
        if old is None:
            for meter, device in ((self._egress, self._shaper.egress), (self._ingress, self._shaper.ingress)):
                meter.start_from(device.counters() if device else {})
            self._reported_at = self._metered_at = time.monotonic()
            self._repair_due = -math.inf

    def _expire(self) -> None:
        if confirmed := self._lease.value:
            self._change(confirmed)
        else:
            self._shaper.release()
            self._shape = self._path = None
        self._events.append("a policy on probation expired and was withdrawn")

    def _repair(self, shape: Shape) -> None:
        now, used_s = time.monotonic(), time.thread_time()
        self._repair_due = now + REPAIR_S
        if differed := self._shaper.apply(shape.egress, shape.ingress):
            self._events.append(f"repaired {self._shaper.name}: {', '.join(differed)}")
        else:
            self._repair_due = now + max(REPAIR_S, (time.thread_time() - used_s) / REPAIR_SHARE)
        interface = self._shaper.interface()
        self._addresses = self._netlink.addresses(interface.number)
        if now >= self._tunnels_due:
            self._tunnels_due = now + TUNNELS_S
            self._notes = list(blind_spots(self._netlink, self._shaper.name, interface.number, shape.policy))
        if not interface.up:
            self._set_fault(f"{self._shaper.name} is down; bring it up with `ip link set {self._shaper.name} up`")
        else:
            self._set_fault(None if interface.carrier else f"{self._shaper.name} has no carrier; check its other end")

    def _set_fault(self, fault: str | None) -> None:
        if fault != self._fault:
            self._events.append(fault or f"{self._shaper.name} is shaped again")
        self._fault = fault

    def _meter(self) -> None:
        shape, shaper = self._shape, self._shaper
        if shape is None or shaper.egress is None:
            return
        counters = shaper.egress.counters()
        now = time.monotonic()
        elapsed_s, self._metered_at = now - self._metered_at, now
        leaves, queues = layout(shape.policy).leaves, limits(shape.policy, shape.rate_bit_s)
        sent = self._egress.add(counters, shaper.egress.names, leaves, queues, shape.rate_bit_s, elapsed_s)
        self._unweighed = sent._replace(
            elapsed_s=elapsed_s + self._unweighed.elapsed_s, sent_bytes=sent.sent_bytes + self._unweighed.sent_bytes
        )
        if shaper.ingress:
            rate, queues = shape.policy.rate_bit_s, limits(shape.policy)
            self._ingress.add(shaper.ingress.counters(), shaper.ingress.names, leaves, queues, rate, elapsed_s)

    def _watch_path(self, path: PathTracker) -> None:
        self._meter()
        sent, self._unweighed = self._unweighed, _NOTHING
        # Listing sockets is costly on a busy host, and an idle link has nothing to tell.
        now = tcp.connections(self._addresses) if sent.sent_bytes else None
        before, self._connections = self._connections, now
        if before is None or now is None:
            before = now = {}
        if sent.elapsed_s:
            path.observe(weigh(before, now, sent))
        self._events.extend(path.events)
        path.events.clear()
