"""The cluster file's links: the network interfaces that Setpoint may shape."""

from typing import Annotated

from pydantic import AfterValidator, Field

from intent.cluster.fields import Namespace, NodeName, check_distinct, matching
from intent.fields import Name, Spec, with_unit
from intent.units import parse_bandwidth

Interface = Annotated[str, matching(r"\w[\w.-]{0,14}", "is not an interface; use a name that `ip link` lists")]
Capacity = Annotated[int, Field(gt=0), with_unit(lambda text: round(parse_bandwidth(text)))]


class LinkSpec(Spec):
    """An interface that Setpoint may shape."""

    name: Name = Field(description="What an intent's link refers to.")
    interface: Interface = Field(description="As `ip link` lists it.")
    capacity_bit_s: Capacity = Field(alias="capacity", description="With a unit, such as 25Gbit/s.")
    node: NodeName | None = Field(default=None, description="On Ray, the node that has the interface; by default each.")
    netns: Namespace | None = Field(default=None, description="The network namespace that holds the interface.")
    take_over: bool = Field(default=False, description="Replace a queueing discipline that someone else set up.")
    ingress: bool = Field(default=False, description="Shape incoming traffic too.")

    @property
    def stated_name(self) -> str:
        return self.name.partition("@")[0]

    def on(self, node: str) -> "LinkSpec":
        """On Ray, a link that names no node stands for one link on each."""
        return self.model_copy(update={"node": node, "name": self.name if self.node else f"{self.name}@{node}"})

    def is_meant_by(self, name: str | None) -> bool:
        """An intent that names no link is about all."""
        return name in (None, self.stated_name)


def _checked(links: tuple[LinkSpec, ...]) -> tuple[LinkSpec, ...]:
    check_distinct("two links are named", [link.name for link in links])
    places = (f" in {link.netns}" if link.netns else f" on {link.node}" if link.node else "" for link in links)
    check_distinct("two links use", [link.interface + place for link, place in zip(links, places, strict=True)])
    return links


Links = Annotated[tuple[LinkSpec, ...], Field(max_length=64), AfterValidator(_checked)]
