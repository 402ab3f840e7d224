"""One end of a lab: a network namespace with one interface."""

import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from enforcers.link.tree import Tree
from setpoint.lab.namespaces import call_in

if sys.platform == "linux":  # elsewhere there is no pyroute2
    from enforcers.link.kernel.netlink import Netlink
    from enforcers.link.reconcile import HtbReconciler

T = TypeVar("T")


@dataclass(frozen=True)
class End:
    """`netns` is a path, valid while the lab is open."""

    netns: str
    interface: str
    address: str
    address6: str

    def call(self, function: Callable[[], T]) -> T:
        return call_in(self.netns, function)

    def with_netlink(self, function: "Callable[[Netlink, int], T]") -> T:
        """Call `function` with a netlink connection to this end's namespace, and the index of its interface."""

        def connected() -> T:
            with Netlink() as netlink:
                return function(netlink, socket.if_nametoindex(self.interface))

        return self.call(connected)

    def tree(self) -> Tree:
        """Setpoint's tree on this end, as the kernel has it. It is empty if there is none."""
        return self.with_netlink(lambda netlink, index: HtbReconciler(netlink, index).read()) or Tree({}, {}, ())

    def socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM) -> socket.socket:
        return self.call(lambda: socket.socket(family, kind))
