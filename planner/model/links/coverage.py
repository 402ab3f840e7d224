"""Whether several flows together match every packet of another."""

from collections.abc import Sequence

from enforcers.link.policy import Flow


def is_covered(flow: Flow, others: Sequence[Flow]) -> bool:
    """Only ports, subnets and protocols that `flow` states are divided up, so 64 matches on DSCP cover nothing."""
    parts = [flow]
    while parts:
        part = parts.pop()
        if any(other.contains(part) for other in others):
            continue
        splits = (_split(part, other) for other in others if other.intersection(part))
        if not (pieces := next(filter(None, splits), None)):
            return False
        parts += pieces
    return True


def _split(flow: Flow, other: Flow) -> list[Flow]:
    """In two, along a field in which `other` has only a part of the flow. Empty if there is no such field."""
    if flow.ports and other.ports:
        first, last = flow.ports
        for edge in (other.ports[0], other.ports[1] + 1):
            if first < edge <= last:
                return [flow.model_copy(update={"ports": ports}) for ports in ((first, edge - 1), (edge, last))]
    if other.protocol and len(flow.protocols) > 1:
        return [flow.model_copy(update={"protocol": protocol}) for protocol in flow.protocols]
    if flow.network and other.network and other.network.prefixlen > flow.network.prefixlen:
        return [flow.model_copy(update={"subnet": str(half)}) for half in flow.network.subnets()]
    return []
