"""The causes that lie on a link: for KV on its way to a decode worker, and for objectives about the link itself."""

from collections.abc import Iterator
from dataclasses import replace

from intent.cluster.links import LinkSpec
from intent.vocabulary import LINK_METRICS
from planner.diagnosis.case import ClassCase
from planner.diagnosis.totals import Totals
from planner.model.finding import Cause, Finding
from planner.model.links.compile import link_class

NOTABLE_SHARE = 0.3  # of a link, or of the time to the first token
LARGE_SHARE = 0.5
SLOWER = 2.0  # times the usual time for a byte


def on_transfers(case: ClassCase) -> Iterator[Finding]:
    """More or larger transfers also wait for each other, and that is not the link's fault."""
    now, before, link, totals = case.now, case.before, case.site.kv_link, case.scene.totals
    queue_s, prefill_s, transfer_s, _ = now.phases
    is_missed = any(goal.objective.metric == "kv_transfer_time" for goal in case.scene.missed)
    if not (transfer_s or is_missed):
        return
    name, usual_s = case.scene.traffic_class, before.phases.transfer_s if before else None
    on_link = _on_link(totals, link, name) if link else None
    if on_link and link and case.usual:
        earlier = _on_link(case.usual, link, name)
        on_link = None if earlier and earlier.factor * SLOWER > on_link.factor else on_link
    share = transfer_s / max(queue_s + prefill_s + transfer_s, 1e-9)
    if before and usual_s:
        is_slower = transfer_s > SLOWER * usual_s
        more_bytes = now.rate * now.mean("transfer_bytes") / max(before.rate * before.mean("transfer_bytes"), 1)
        is_cause = is_slower and (on_link is not None or (share >= NOTABLE_SHARE and more_bytes < 1.3))
        factor = 1 + (transfer_s - usual_s) / sum(before.phases[:3])
    else:
        is_cause, factor = share >= (NOTABLE_SHARE if on_link else LARGE_SHARE), 1 / max(1 - share, 0.05)
    if is_cause or is_missed:
        found = on_link or Finding(Cause.KV_TRANSFER)
        yield replace(found, cause=Cause.KV_TRANSFER, seconds=transfer_s, usual=usual_s, factor=factor)


def on_link_objectives(case: ClassCase) -> Iterator[Finding]:
    totals = case.scene.totals
    intents = {goal.intent.name: goal.intent for goal in case.scene.missed if goal.objective.metric in LINK_METRICS}
    for intent in intents.values():
        for link in (link for link in case.site.cluster.links if link.is_meant_by(intent.link)):
            name = link_class(intent)
            if found := _on_link(totals, link, name):
                yield found
            elif (share := totals.sent_bit_s(link.name).get(name, 0) / link.capacity_bit_s) >= LARGE_SHARE:
                yield Finding(Cause.LINK_CONGESTION, name, share=share)


def _on_link(totals: Totals, link: LinkSpec, own_class: str) -> Finding | None:
    """A slow path, or else the other class that takes much of the link."""
    counts, capacity = totals.link(link.name), link.capacity_bit_s
    if counts["slow_rounds"] >= max(NOTABLE_SHARE * counts["rounds"], 1):
        path_bit_s = counts["path_bit_s"] / counts["slow_rounds"]
        factor = capacity / max(path_bit_s, 1)
        return Finding(Cause.SLOW_PATH, link.name, bit_s=path_bit_s, shaped_bit_s=capacity, factor=factor)
    shares = {name: rate / capacity for name, rate in totals.sent_bit_s(link.name).items() if name != own_class}
    rival, share = max(shares.items(), key=lambda each: each[1], default=("", 0))
    if share >= NOTABLE_SHARE:
        return Finding(Cause.LINK_CONGESTION, rival, share=share, factor=1 / max(1 - share, 0.05))
    return None
