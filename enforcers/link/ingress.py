"""Shaping what arrives: a filter hands every packet to an ifb device, whose egress can be queued."""

from enforcers.link import options
from enforcers.link.errors import LinkError
from enforcers.link.filters import ANY
from enforcers.link.kernel.netlink import ETH_P_ALL, INGRESS, Netlink, TcObject
from enforcers.link.tree import BANKS

_HANDLE = 0xFFFF0000
_HOOK = 0xFFFFFFF2  # names the ingress side of clsact, and is also accepted by the plain ingress qdisc
_PRIORITY = BANKS[0][0]


def qdisc(netlink: Netlink, index: int) -> TcObject | None:
    """The interface's ingress or clsact qdisc."""
    return next((node for node in netlink.dump(index, "qdisc") if node.parent == INGRESS), None)


def ensure_ifb(netlink: Netlink, name: str) -> int:
    """The index of the ifb device, made and brought up if need be."""
    if netlink.interface(name) is None:
        try:
            netlink.add_ifb(name)
        except OSError as error:
            raise LinkError(f"ingress needs an ifb device ({error.strerror}); run `modprobe ifb`") from None
    ifb = netlink.interface(name)
    if ifb is None:
        raise LinkError(f"{name} was deleted as soon as it was made; stop whatever removes it")
    if not ifb.up:
        netlink.set_up(ifb.number)
    return ifb.number


def ensure_redirect(netlink: Netlink, index: int, ifb_index: int) -> bool:
    """Returns whether the redirect had to be made. An existing ingress qdisc is shared, and its filters go first."""
    if qdisc(netlink, index) is None:
        netlink.put(index, TcObject("qdisc", INGRESS, _HANDLE, "ingress"))
    ours = _our_filters(netlink, index)
    if [options.read_redirect(node.options) for node in ours if options.read_u32(node.options)] == [ifb_index]:
        return False
    if ours:
        netlink.delete(index, ours[0]._replace(handle=0))
    netlink.put(index, TcObject("filter", _HOOK, 0, "u32", options.redirect((ANY,), ifb_index), _PRIORITY, ETH_P_ALL))
    return True


def remove_redirect(netlink: Netlink, index: int, keep_qdisc: bool) -> None:
    found = qdisc(netlink, index)
    if found is None:
        return
    if ours := _our_filters(netlink, index):
        netlink.delete(index, ours[0]._replace(handle=0))
    if not keep_qdisc and found.kind == "ingress" and not netlink.dump(index, "filter", _HOOK):
        netlink.delete(index, found)


def _our_filters(netlink: Netlink, index: int) -> list[TcObject]:
    return [node for node in netlink.dump(index, "filter", _HOOK) if node.priority == _PRIORITY]
