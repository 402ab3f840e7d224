"""What the intents say outright about a link, as its policy."""

import math
from collections.abc import Iterable, Mapping, Sequence

from enforcers.link.limits import divide, limits
from enforcers.link.policy import ALL_TRAFFIC, Flow, LinkClass, LinkPolicy
from intent.cluster.links import LinkSpec
from intent.conflicts import merge
from intent.schema import Intent, Match
from intent.vocabulary import DEFAULT_CLASS, RANK

LOSSLESS_QUEUE_S = 1.0
DELAY_MARGIN = 0.8  # a full queue drains in this share of a `link_delay` target


def link_class(intent: Intent) -> str:
    """The name of the queue by whose counters an intent is judged.

    A class's KV has the class's name. Each match has a queue of its own, such as `backup (tcp port 873)`, so that
    `default` narrowed by a match is not all of `default`, and two matches of one class keep their own limits.
    """
    if intent.match is None:
        return intent.traffic_class
    words = (str(value) if key in ("protocol", "subnet") else f"{key} {value}" for key, value in _stated(intent.match))
    return f"{intent.traffic_class} ({' '.join(words)})"


def _stated(match: Match) -> list[tuple[str, int | str]]:
    return sorted(match.stated().items(), key=lambda item: item[0] != "protocol")


def flow_of(match: Match) -> Flow:
    return Flow(ports=match.ports, subnet=match.subnet, protocol=match.protocol, dscp=match.dscp)


def guarantee_bit_s(link: LinkSpec, intent: Intent) -> int:
    return max(_rates(link, intent, ">="), default=0)


def ceiling_bit_s(link: LinkSpec, intent: Intent) -> int | None:
    return min(_rates(link, intent, "<="), default=None)


def _rates(link: LinkSpec, intent: Intent, op: str) -> list[int]:
    scale = {"bandwidth": 1, "link_share": link.capacity_bit_s}
    return [round(o.value * scale[o.metric]) for o in intent.objectives if o.metric in scale and o.op == op]


def on_link(link: LinkSpec, intents: Iterable[Intent]) -> dict[str, Intent]:
    """By queue: the intents for this link, merged with those for every link."""
    here = (intent.model_copy(update={"link": None}) for intent in intents if link.is_meant_by(intent.link))
    return {link_class(intent): intent for intent in merge(here)}


def stated_policy(link: LinkSpec, intents: Sequence[Intent], kv_flows: Mapping[str, tuple[Flow, ...]]) -> LinkPolicy:
    """`intents` are those in force. `kv_flows` holds each serving class's KV flows on this link.

    Where no KV crosses the link, an intent about all of `default` covers every packet that no other match claims.
    """
    stated = on_link(link, intents)
    kv_flows = {name: tuple(flow.model_copy(update={"kv": True}) for flow in own) for name, own in kv_flows.items()}
    classes = {}
    for name, intent in stated.items():
        flows = (flow_of(intent.match),) if intent.match else kv_flows.get(name, ())
        if name == DEFAULT_CLASS and not flows:
            flows = (ALL_TRAFFIC,)
        if flows:
            classes[name] = LinkClass(
                flows=flows,
                priority=RANK[intent.priority],
                guarantee_bit_s=guarantee_bit_s(link, intent),
                ceiling_bit_s=ceiling_bit_s(link, intent),
            )
    for name, flows in kv_flows.items():
        if flows and name not in classes:
            classes[name] = LinkClass(flows=flows, priority=_kv_priority(name, intents))
    policy = LinkPolicy(rate_bit_s=link.capacity_bit_s, classes=dict(sorted(classes.items())))
    sized = {
        name: each.model_copy(update={"queue_s": _queue_s(policy, name, stated[name])}) if name in stated else each
        for name, each in policy.classes.items()
    }
    return policy.model_copy(update={"classes": sized})


def _kv_priority(name: str, intents: Sequence[Intent]) -> int:
    """A class whose intents all have a match or another link still has its priority, and its KV must not lose it."""
    about_class = [
        each for each in intents if each.traffic_class == name and not (each.match and name == DEFAULT_CLASS)
    ]
    return max((RANK[each.priority] for each in about_class), default=RANK["normal"])


def _queue_s(policy: LinkPolicy, name: str, intent: Intent) -> float | None:
    """A delay target bounds the queue. A loss target lengthens it, as far as the delay target allows."""
    delay_s = min((each.value for each in intent.objectives if each.metric == "link_delay"), default=None)
    if delay_s is None:
        return LOSSLESS_QUEUE_S if any(each.metric == "packet_loss" for each in intent.objectives) else None
    # The queue is measured at the class's ceiling, but must drain in time when its peers are busy too. Under busy
    # higher classes no length would do: that takes a reservation, which is the planner's to make.
    classes = limits(policy)
    busy = {other: math.inf for other, each in classes.items() if each.level >= classes[name].level}
    share = divide(classes, policy.rate_bit_s, busy)[name] / classes[name].ceiling_bit_s
    return max(DELAY_MARGIN * delay_s * share, 1e-6)
