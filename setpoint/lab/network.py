"""Three network namespaces in a row: sender, a router that stands for the path, and receiver."""

import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from enforcers.link import options
from enforcers.link.tree import OFFLOAD_BYTES
from setpoint.lab.bulk import Bulk
from setpoint.lab.end import End
from setpoint.lab.namespaces import call_in, new_netns

if sys.platform == "linux":  # elsewhere there is no pyroute2, and `unavailable` says so
    from enforcers.link.kernel.netlink import ROOT, Netlink, TcObject

_PATH_BURST_S = 0.004
_PATH_BUFFER_S = 0.05
_SETTINGS = Path("/proc/sys/net")


class Lab:
    """`with Lab(capacity_bit_s) as lab:`. Without root, call `enter_user_namespace` first.

    The ends have no qdisc. The path between them carries `capacity_bit_s` each way, behind a 50 ms buffer.
    """

    sender: End
    receiver: End

    def __init__(self, capacity_bit_s: int) -> None:
        self.capacity_bit_s = capacity_bit_s
        self._open = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._router_fd, self._router = self._namespace()
            call_in(self._router, _forward)
            self.sender, self.receiver = self._end(1), self._end(2)
            self.set_path_rate(self.capacity_bit_s)
        except BaseException:
            self._open.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def set_path_rate(self, bit_s: int) -> None:
        """Change what the path carries. Neither end is told."""
        burst = max(round(_PATH_BURST_S * bit_s / 8), OFFLOAD_BYTES)
        packed = options.tbf(int(bit_s) // 8, burst, round(_PATH_BUFFER_S * bit_s / 8) + burst)

        def throttle() -> None:
            with Netlink() as netlink:
                for side in (1, 2):
                    netlink.put(socket.if_nametoindex(f"side{side}"), TcObject("qdisc", ROOT, 1 << 16, "tbf", packed))

        call_in(self._router, throttle)

    def unplug(self, end: End) -> None:
        """Take its interface down, which also costs it its routes."""
        end.with_netlink(lambda netlink, index: netlink.set_up(index, False))

    def plug(self, end: End) -> None:
        end.call(lambda: _connect(end.interface, 1 if end == self.sender else 2))

    def bulk(self, port: int, flows: int = 4, limit_s: float = 900) -> Bulk:
        """Start a copy from sender to receiver. It ends on `stop`, after `limit_s`, or with the lab."""
        return self._open.enter_context(Bulk(self.sender, self.receiver, port, flows, limit_s))

    def _namespace(self) -> tuple[int, str]:
        descriptor = new_netns()
        self._open.callback(os.close, descriptor)
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
        call_in(path, _prepare)
        return descriptor, path

    def _end(self, side: int) -> End:
        end = End(self._namespace()[1], "kv0", f"10.77.{side}.2", f"fd77:{side}::2")

        def attach() -> None:
            with Netlink() as netlink:
                netlink.add_veth(end.interface, f"side{side}", self._router_fd)
            call_in(self._router, lambda: _address(f"side{side}", side, 1))
            _connect(end.interface, side)

        end.call(attach)
        return end


def _has_ipv6() -> bool:
    disabled = _SETTINGS / "ipv6/conf/default/disable_ipv6"
    return disabled.exists() and disabled.read_text().strip() == "0"


def _prepare() -> None:
    if _has_ipv6():
        (_SETTINGS / "ipv6/conf/default/accept_dad").write_text("0")  # or IPv6 is mute for its first seconds
    with Netlink() as netlink:
        netlink.set_up(socket.if_nametoindex("lo"))


def _forward() -> None:
    # A router, unlike a bridge, frees a packet from its socket, so TCP cannot feel the path's queue as its own.
    (_SETTINGS / "ipv4/ip_forward").write_text("1")
    if _has_ipv6():
        (_SETTINGS / "ipv6/conf/all/forwarding").write_text("1")


def _addresses(side: int, host: int) -> list[tuple[str, int]]:
    return [(f"10.77.{side}.{host}", 24), *([(f"fd77:{side}::{host}", 64)] if _has_ipv6() else [])]


def _connect(interface: str, side: int) -> None:
    _address(interface, side, 2)
    with Netlink() as netlink:
        for gateway, _ in _addresses(side, 1):
            with suppress(FileExistsError):  # the end was plugged in already
                netlink.add_default_route(gateway)


def _address(interface: str, side: int, host: int) -> None:
    index = socket.if_nametoindex(interface)
    with Netlink() as netlink:
        netlink.set_up(index)
        for address, prefix in _addresses(side, host):
            with suppress(FileExistsError):  # an IPv4 address outlasts an interface's time down
                netlink.add_address(index, address, prefix)
