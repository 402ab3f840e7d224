"""Tunnels whose inner packets a link's filters cannot classify, and what the operator can do about each."""

import ipaddress
from collections.abc import Collection, Iterator

from enforcers.link.kernel.netlink import Netlink, Tunnel
from enforcers.link.policy import ALL_TRAFFIC, Flow, LinkPolicy
from enforcers.link.reconcile import HtbReconciler


def blind_spots(netlink: Netlink, interface: str, index: int, policy: LinkPolicy) -> Iterator[str]:
    """A note for each such tunnel that may run over the interface, unless Setpoint shapes the tunnel too."""
    flows = [(name, flow) for name, each in policy.classes.items() for flow in each.flows if flow != ALL_TRAFFIC]
    addresses = [str(ipaddress.ip_address(each)) for each in netlink.addresses(index)]
    for tunnel in netlink.tunnels_over(index) if flows else ():
        if (cause := _why_hidden(tunnel, flows, addresses)) and not HtbReconciler(netlink, tunnel.number).is_ours():
            yield (
                f"traffic inside {tunnel.name} is not classified on {interface}, since {cause}; "
                f"to shape it, add a link with `interface: {tunnel.name}`"
            )


def _why_hidden(tunnel: Tunnel, flows: list[tuple[str, Flow]], addresses: Collection[str]) -> str | None:
    if tunnel.vxlan_port is None:
        return f"filters do not see into a {tunnel.kind} tunnel"
    ports = tunnel.vxlan_port, tunnel.vxlan_port
    outer = [Flow(ports=ports, protocol="udp", subnet=end, dscp=0) for end in (None, *addresses, *tunnel.ends)]
    claiming = [name for name, flow in flows if any(map(flow.contains, outer))]
    if claiming and any(name != claiming[0] for name, _ in flows):
        return f"{claiming[0]} matches the tunnel's own packets"
    return None
