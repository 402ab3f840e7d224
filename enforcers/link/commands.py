"""A policy as the `tc` commands that build the same tree. They are for people; the agent speaks netlink."""

import shlex

from enforcers.link.errors import LinkError
from enforcers.link.policy import LinkPolicy
from enforcers.link.tree import (
    BANKS,
    MAJOR,
    SPLIT_BURST_BYTES,
    SPLIT_BYTES_S,
    UNMATCHED_MINOR,
    HtbClass,
    LeafQdisc,
    Tree,
    U32Filter,
    build_tree,
    ifb_name,
)


def tc_commands(interface: str, policy: LinkPolicy, netns: str | None = None, ingress: bool = False) -> list[str]:
    """Shell commands that shape a bare `interface` as the agent does."""
    try:
        tree = build_tree(policy)
    except LinkError as error:  # stored intents are not checked again when a server starts
        return [f"# {interface} cannot be shaped: {error}"]
    device = shlex.quote(interface)
    commands = _tree_commands(device, tree)
    if ingress:
        ifb = ifb_name(interface)
        commands += [
            f"ip link add {ifb} up type ifb",
            *_tree_commands(ifb, tree),
            f"tc qdisc add dev {device} ingress",
            f"tc filter add dev {device} ingress protocol all prio {BANKS[0][0]} u32 match u32 0 0 "
            f"action mirred egress redirect dev {ifb}",
        ]
    if netns is None:
        return commands
    inside = f"nsenter --net={shlex.quote(netns)}" if "/" in netns else f"ip netns exec {shlex.quote(netns)}"
    return [f"{inside} {command}" for command in commands]


def _tree_commands(device: str, tree: Tree) -> list[str]:
    commands = [f"tc qdisc replace dev {device} root handle {MAJOR:x}: htb default {UNMATCHED_MINOR:x}"]
    for minor, htb in tree.classes.items():
        commands.append(f"tc class add dev {device} {_class(minor, htb)}")
        if minor in tree.queues:
            comment = "".join(char if char.isprintable() else "?" for char in tree.names[minor])
            commands[-1] += f"  # {comment}"
            commands.append(f"tc qdisc add dev {device} {_queue(minor, tree.queues[minor])}")
    return commands + [f"tc filter add dev {device} {_filter(each)}" for each in tree.filters]


def _class(minor: int, htb: HtbClass) -> str:
    parent = f"{htb.parent:x}" if htb.parent else ""
    burst, cburst = htb.rate_bytes_s * htb.burst_ms // 1000, htb.ceil_bytes_s * htb.cburst_ms // 1000
    return (
        f"parent {MAJOR:x}:{parent} classid {MAJOR:x}:{minor:x} htb rate {_rate(htb.rate_bytes_s)} "
        f"ceil {_rate(htb.ceil_bytes_s)} burst {burst} cburst {cburst} quantum {htb.quantum} prio {htb.prio}"
    )


def _queue(minor: int, queue: LeafQdisc) -> str:
    kind = f"tbf rate {_rate(SPLIT_BYTES_S)} burst {SPLIT_BURST_BYTES}" if queue.splits else "bfifo"
    return f"parent {MAJOR:x}:{minor:x} handle {minor:x}: {kind} limit {queue.limit_bytes}"


def _filter(each: U32Filter) -> str:
    keys = " ".join(f"match u32 {key.value:#010x} {key.mask:#010x} at {key.offset}" for key in each.keys)
    return f"parent {MAJOR:x}: protocol all prio {BANKS[0][each.stage]} u32 {keys} flowid {MAJOR:x}:{each.minor:x}"


def _rate(bytes_s: int) -> str:
    bit_s = 8 * bytes_s
    scale, unit = next(each for each in ((10**9, "G"), (10**6, "M"), (10**3, "k"), (1, "")) if bit_s % each[0] == 0)
    return f"{bit_s // scale}{unit}bit"
