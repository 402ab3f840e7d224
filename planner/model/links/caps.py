"""Overlapping caps that a link cannot keep as they are stated."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from enforcers.link.limits import claims_on_caps
from enforcers.link.overlaps import caps_of, layout
from enforcers.link.policy import MIN_RATE_BIT_S, LinkPolicy
from intent.units import show


class CapConflict(NamedTuple):
    classes: list[str]
    cause: str


def entangled_caps(policy: LinkPolicy) -> Iterator[CapConflict]:
    """A cap goes under each looser one that it overlaps. Two such would then have to go under one another."""
    caps = caps_of(policy)
    for place, tight in enumerate(caps):
        looser = [cap for cap in caps[place + 1 :] if cap.overlaps(tight) and not tight.covers(*cap.flows)]
        for one, other in itertools.combinations(looser, 2):
            if not one.overlaps(other):
                yield CapConflict(
                    [tight.name, one.name, other.name],
                    f"the cap of {tight.name} overlaps the looser caps of {one.name} and {other.name}, which share no "
                    "packet, and a link cannot keep all three; narrow a match, or make the first cap the loosest",
                )


def overdrawn_caps(policy: LinkPolicy) -> Iterator[CapConflict]:
    leaves = layout(policy).leaves
    queues, guaranteed_bit_s = claims_on_caps(policy, leaves)
    for cap in caps_of(policy):
        needed = max(guaranteed_bit_s[cap.name], MIN_RATE_BIT_S * queues[cap.name])
        if needed > cap.bit_s:
            under = [leaf.owner for leaf in leaves.values() if cap in leaf.parents]
            under.sort(key=lambda name: -policy.classes[name].guarantee_bit_s)
            yield CapConflict(
                [cap.name, *under],
                f"the queues under the cap of {cap.name} are assured {show('bandwidth', needed)} together, which is "
                f"over its {show('bandwidth', cap.bit_s)}; lower a guarantee or raise the cap",
            )
