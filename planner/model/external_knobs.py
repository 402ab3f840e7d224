"""What the intents state outright for external workers and their KV."""

from collections.abc import Mapping

from enforcers.link.policy import Flow
from engine.knobs import DEFAULT_CLASS, ClassKnobs
from engine.servers.kinds import LIVE_KNOBS
from planner.model.site import Site


def live_knobs(classes: Mapping[str, ClassKnobs]) -> dict[str, ClassKnobs]:
    return {name: ClassKnobs(**own.model_dump(include=set(LIVE_KNOBS))) for name, own in classes.items()}


def with_kv_ports(
    site: Site, flows: Mapping[str, tuple[Flow, ...]], ranks: Mapping[str, int]
) -> dict[str, tuple[Flow, ...]]:
    """Their packets carry no mark, so all classes' KV queues as the highest one's: it must not lose its priority."""
    theirs = tuple(Flow(ports=ports, protocol="tcp") for ports in site.cluster.external_kv_ports)
    highest = min(ranks, key=lambda name: (-ranks[name], name != DEFAULT_CLASS, name))
    return {**flows, highest: flows.get(highest, ()) + theirs} if theirs else dict(flows)
