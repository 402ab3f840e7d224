"""The kernel's interfaces, qdiscs, classes and filters, through pyroute2. Use each connection from one thread."""

import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, NLM_F_REQUEST, nlmsg, rtnl

ROOT = 0xFFFFFFFF
INGRESS = 0xFFFFFFF1
ETH_P_ALL = 0x0003
_IFF_UP, _IFF_LOWER_UP = 0x1, 0x10000
_IFA_F_NODAD = 0x2
_ARPHRD_ETHER = 1
_TUNNELS = {
    *("vxlan", "geneve", "bareudp", "gtp", "ipip", "sit", "ip6tnl", "gre", "gretap", "ip6gre", "ip6gretap"),
    *("wireguard", "vti", "vti6", "xfrm", "ovpn", "tun"),
}
_STATS = struct.Struct("=QII16xI")

Sort = Literal["qdisc", "class", "filter"]
_NEW = {"qdisc": rtnl.RTM_NEWQDISC, "class": rtnl.RTM_NEWTCLASS, "filter": rtnl.RTM_NEWTFILTER}
_DELETE = {"qdisc": rtnl.RTM_DELQDISC, "class": rtnl.RTM_DELTCLASS, "filter": rtnl.RTM_DELTFILTER}
_GET = {"qdisc": rtnl.RTM_GETQDISC, "class": rtnl.RTM_GETTCLASS, "filter": rtnl.RTM_GETTFILTER}


class Counters(NamedTuple):
    sent_bytes: int = 0
    sent_packets: int = 0
    drops: int = 0
    backlog_bytes: int = 0


class TcObject(NamedTuple):
    """A qdisc, a class or a filter. Its options stay as the kernel packs them."""

    sort: Sort
    parent: int
    handle: int = 0
    kind: str = ""
    options: bytes = b""
    priority: int = 0  # this and the next are a filter's
    protocol: int = 0
    counters: Counters = Counters()


class Interface(NamedTuple):
    number: int
    up: bool
    carrier: bool
    mtu: int


class Tunnel(NamedTuple):
    number: int
    name: str
    kind: str
    vxlan_port: int | None  # only of a VXLAN that carries Ethernet frames
    ends: list[str]  # the outer addresses that a VXLAN states


class _Message(nlmsg):  # type: ignore[misc]
    prefix = "TCA_"
    fields = (("family", "B"), ("__pad", "3x"), ("index", "i"), ("handle", "I"), ("parent", "I"), ("info", "I"))
    nla_map = (("TCA_UNSPEC", "none"), ("TCA_KIND", "asciiz"), ("TCA_OPTIONS", "cdata"), ("TCA_STATS", "cdata"))


@contextmanager
def _os_errors() -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        raise OSError(error.code, error.args[1] or os.strerror(error.code)) from None


class Netlink(AbstractContextManager["Netlink"]):
    """A connection to the calling thread's network namespace. The kernel's refusals are raised as OSError."""

    def __init__(self) -> None:
        self._route = IPRoute(ext_ack=True, groups=0)
        self._route.status["nlm_generator"] = False  # nlm_request reads this, and IPRoute never sets it
        self._route.marshal.msg_map.update(dict.fromkeys([*_NEW.values(), *_DELETE.values()], _Message))

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._route.close()

    def may_shape(self) -> bool:
        """The kernel checks for CAP_NET_ADMIN before it looks for the interface, and there is no interface 0."""
        try:
            self.delete(0, TcObject("qdisc", ROOT))
        except OSError as error:
            return error.errno != errno.EPERM
        return True

    def dump(self, index: int, sort: Sort, parent: int = 0) -> list[TcObject]:
        """An interface's qdiscs or classes, or the filters of one parent."""
        replies = self._send(_GET[sort], NLM_F_DUMP, index, TcObject(sort, parent))
        return [_node(sort, reply) for reply in replies if reply.get("index") == index]

    def put(self, index: int, node: TcObject) -> None:
        """Create the node, or change it in place."""
        self._send(_NEW[node.sort], NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, index, node)

    def delete(self, index: int, node: TcObject) -> None:
        """A filter with no handle stands for all those of its priority."""
        self._send(_DELETE[node.sort], NLM_F_ACK, index, node._replace(kind="", options=b""))

    def _send(self, message_type: int, flags: int, index: int, node: TcObject) -> list[Any]:
        message = _Message()
        message.update(index=index, handle=node.handle, parent=node.parent)
        message["info"] = node.priority << 16 | socket.htons(node.protocol)
        message["attrs"] = [each for each in (("TCA_KIND", node.kind), ("TCA_OPTIONS", node.options)) if each[1]]
        with _os_errors():
            return list(self._route.nlm_request(message, message_type, NLM_F_REQUEST | flags))

    def interface(self, name: str) -> Interface | None:
        try:
            with _os_errors():
                (found,) = self._route.link("get", ifname=name)
        except OSError as error:
            if error.errno in (errno.ENODEV, errno.ERANGE, errno.EINVAL):  # the last two: no name is that long
                return None
            raise
        flags = found["flags"]
        return Interface(found["index"], bool(flags & _IFF_UP), bool(flags & _IFF_LOWER_UP), found.get("mtu"))

    def addresses(self, index: int) -> set[bytes]:
        with _os_errors():
            found = list(self._route.addr("dump", index=index))
        return {ipaddress.ip_address(each.get("local") or each.get("address")).packed for each in found}

    def tunnels_over(self, index: int) -> list[Tunnel]:
        """The tunnels that are up, have sent something, and may run over this interface."""
        with _os_errors():
            links = {each["index"]: each for each in self._route.link("dump")}
        if index not in links or _is_tunnel(links[index]):
            return []
        stacked = [number for number, each in links.items() if each.get("link") == index]  # such as VLANs
        related = {None, 0, index, links[index].get("master"), *stacked}
        return [
            _tunnel(each)
            for each in links.values()
            if _is_tunnel(each) and each["flags"] & _IFF_UP and each.get("stats64")["tx_packets"]
            if (_vxlan(each, "link") or each.get("link")) in related
        ]

    def add_ifb(self, name: str) -> None:
        with _os_errors():
            self._route.link("add", ifname=name, kind="ifb", txqlen=1000)

    def add_veth(self, name: str, peer: str, peer_netns_fd: int) -> None:
        with _os_errors():
            self._route.link("add", ifname=name, kind="veth", peer={"ifname": peer, "net_ns_fd": peer_netns_fd})

    def set_up(self, index: int, up: bool = True) -> None:
        with _os_errors():
            self._route.link("set", index=index, state="up" if up else "down")

    def remove_interface(self, index: int) -> None:
        with _os_errors():
            self._route.link("del", index=index)

    def add_address(self, index: int, address: str, prefix: int) -> None:
        with _os_errors():
            self._route.addr("add", index=index, address=address, prefixlen=prefix, flags=_IFA_F_NODAD)

    def add_default_route(self, gateway: str) -> None:
        with _os_errors():
            self._route.route("add", dst="::/0" if ":" in gateway else "0.0.0.0/0", gateway=gateway)


def _is_tunnel(link: Any) -> bool:
    kind = link.get(("linkinfo", "kind"))
    is_tap = (kind, link["ifi_type"]) == ("tun", _ARPHRD_ETHER)  # a virtual machine's, as a rule
    return kind in _TUNNELS and not is_tap


def _vxlan(link: Any, key: str) -> Any:
    return link.get(("linkinfo", "data", f"vxlan_{key}")) if link.get(("linkinfo", "kind")) == "vxlan" else None


def _tunnel(link: Any) -> Tunnel:
    kind, port = link.get(("linkinfo", "kind")), _vxlan(link, "port")
    if port is not None and link["ifi_type"] != _ARPHRD_ETHER:
        kind, port = "vxlan-gpe", None
    ends = [end for key in ("local", "group", "local6", "group6") if (end := _vxlan(link, key))]
    return Tunnel(link["index"], link.get("ifname"), kind, port, ends)


def _node(sort: Sort, reply: Any) -> TcObject:
    stats = reply.get_attr("TCA_STATS")
    info = reply["info"] if sort == "filter" else 0
    return TcObject(
        sort,
        reply["parent"],
        reply["handle"],
        reply.get_attr("TCA_KIND"),
        bytes(reply.get_attr("TCA_OPTIONS") or b""),
        info >> 16,
        socket.ntohs(info & 0xFFFF),
        Counters(*_STATS.unpack_from(stats)) if stats else Counters(),
    )
