"""Someone else's qdiscs on an interface: finding them, and putting them back after a take-over."""

import struct

from enforcers.link import options
from enforcers.link.kernel.netlink import INGRESS, ROOT, Netlink, TcObject
from enforcers.link.reconcile import HANDLE

_SKIP_HARDWARE_OR_SOFTWARE = 0b11  # u32's other flags are status, which the kernel refuses as input
_FIRST_AUTOMATIC_TABLE = 0x800


def snapshot(netlink: Netlink, index: int) -> list[TcObject]:
    """The configured egress qdiscs with their classes and filters, in an order in which they can be made.

    Empty if the interface has our tree or the kernel's defaults, which have no handle.
    """
    qdiscs = [node for node in netlink.dump(index, "qdisc") if node.parent != INGRESS and node.handle]
    if any((node.parent, node.handle) == (ROOT, HANDLE) for node in qdiscs):
        return []
    majors = {node.handle for node in qdiscs}
    # Classes without options are the fixed bands of their qdisc, and come with it.
    classes = [
        node._replace(parent=node.handle & 0xFFFF0000) if node.parent == ROOT else node
        for node in netlink.dump(index, "class")
        if node.options and node.handle & 0xFFFF0000 in majors
    ]
    parents = {node.handle: node.parent for node in qdiscs + classes}

    def depth(handle: int) -> int:
        above = parents.get(handle, handle & 0xFFFF0000 if handle & 0xFFFF and handle != ROOT else None)
        return 0 if above is None else 1 + depth(above)

    nodes = sorted(qdiscs + classes, key=lambda node: depth(node.handle))
    return nodes + [each for node in nodes for each in netlink.dump(index, "filter", node.handle) if each.handle]


def restore(netlink: Netlink, index: int, nodes: list[TcObject]) -> list[str]:
    """Make the nodes of a snapshot again. Returns what the kernel refused."""
    refused = []
    for node in _replayable(nodes):
        if (node.sort, node.kind) == ("qdisc", "htb"):
            node = node._replace(options=options.replayable_htb_qdisc(node.options))
        try:
            netlink.put(index, node)
        except OSError as error:
            refused.append(f"{node.kind} {node.sort} {node.handle:#x}: {error.strerror}")
    return refused


def _replayable(nodes: list[TcObject]) -> list[TcObject]:
    """u32 does not take back all that it dumps: it makes each priority's first table itself, under a new number."""
    tables, rest = [], []
    for node in nodes:
        if (node.sort, node.kind) != ("filter", "u32"):
            rest.append(node)
            continue
        found = options.unpack(node.options)
        automatic = node.handle >> 20 >= _FIRST_AUTOMATIC_TABLE
        found.pop(options.U32_PCNT, None)
        if options.U32_FLAGS in found:
            flags = struct.unpack("=I", found[options.U32_FLAGS])[0]
            found[options.U32_FLAGS] = struct.pack("=I", flags & _SKIP_HARDWARE_OR_SOFTWARE)
        if options.U32_DIVISOR in found:
            if not automatic:
                tables.append(node)
        elif automatic:
            found.pop(options.U32_HASH, None)
            rest.append(node._replace(handle=node.handle & 0xFFF, options=options.pack(found)))
        else:
            rest.append(node._replace(options=options.pack(found)))
    first_filter = sum(node.sort != "filter" for node in rest)
    return rest[:first_filter] + tables + rest[first_filter:]
