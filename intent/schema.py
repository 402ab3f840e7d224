"""What a class of traffic must get."""

import re
from datetime import datetime
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema, field_validator, model_validator

from intent.errors import InputError, quoted
from intent.fields import ModelId, Name, Spec, free_class, one_of, with_unit, written_as
from intent.objective import Objective
from intent.schedule import DAYS, Schedule, parse_days, parse_timezone, parse_when
from intent.units import parse_duration, plain, show
from intent.vocabulary import (
    ADMISSION_METRICS,
    API_VERSION,
    LINK_METRICS,
    Optimize,
    Otherwise,
    Per,
    Priority,
    traffic_label,
)

MAX_OBJECTIVES = 32
MAX_TEXT = 2000
MAX_WINDOW_S = 30 * 86400
_OF_REQUESTS_ALONE = ADMISSION_METRICS - {"throughput", "request_rate"}
_DIVISIBLE = ADMISSION_METRICS | {"bandwidth", "link_share", "memory"}  # among tenants

Protocol = Literal["tcp", "udp", "icmp", "sctp"]
DSCP_NAMES = {
    "ef": 46,
    **{f"cs{precedence}": 8 * precedence for precedence in range(8)},
    **{f"af{queue}{drop}": 8 * queue + 2 * drop for queue in range(1, 5) for drop in range(1, 4)},
}


def read_port(written: Any) -> int | str:
    found = re.fullmatch(r"(\d{1,5})(?: ?- ?(\d{1,5}))?", plain(str(written)).strip())
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= first <= last <= 65535:
        raise InputError(f'{quoted(written)} is not a port; use 1 to 65535, or a rising range such as "5000-5100"')
    return first if first == last else f"{first}-{last}"


def port_range(port: int | str) -> tuple[int, int]:
    """The first and the last port of what `read_port` gave."""
    ends = str(port).split("-")
    return int(ends[0]), int(ends[-1])


def _subnet(written: Any) -> str:
    try:
        return str(ip_network(plain(str(written)).strip().replace("%", " "), strict=False))
    except ValueError:
        raise InputError(f"{quoted(written)} is not a subnet; write it like 10.0.0.0/24") from None


def _dscp(written: Any) -> int:
    word = plain(str(written)).strip().lower()
    if re.fullmatch(r"\d\d?|0x[0-9a-f]{1,2}", word) and (value := int(word, 16 if "x" in word else 10)) < 64:
        return value
    if word not in DSCP_NAMES:
        raise InputError(f"{quoted(written)} is not a DSCP; use 0 to 63, or a name such as EF or AF41")
    return DSCP_NAMES[word]


_DSCP_SCHEMA = [{"type": "integer", "minimum": 0, "maximum": 63}, {"enum": [*DSCP_NAMES, *map(str.upper, DSCP_NAMES)]}]
_DAYS_SCHEMA = [{"type": "array", "items": {"enum": list(DAYS)}}, {"type": "string"}]

Port = Annotated[int, Field(ge=1, le=65535)] | Annotated[str, written_as("[0-9]{1,5}(-[0-9]{1,5})?")]
Hours = Annotated[str, BeforeValidator(parse_when), written_as("[0-9]{1,2}:[0-5][0-9]-[0-9]{1,2}:[0-5][0-9]")]
Days = Annotated[tuple[str, ...], BeforeValidator(parse_days), WithJsonSchema({"anyOf": _DAYS_SCHEMA})]
Window = Annotated[float, with_unit(parse_duration), written_as("[0-9][0-9. ]*[a-z][0-9a-z]*")]


class Match(Spec):
    """Other traffic on a link: the packets that have every stated property."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    port: Annotated[Port, BeforeValidator(read_port)] | None = Field(default=None, description="At either end.")
    protocol: Annotated[Protocol, one_of(Protocol, "protocol")] | None = None
    subnet: Annotated[str, BeforeValidator(_subnet)] | None = Field(default=None, examples=["10.0.0.0/24"])
    dscp: Annotated[int, BeforeValidator(_dscp), WithJsonSchema({"anyOf": _DSCP_SCHEMA})] | None = None

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not self.stated():
            raise InputError("match is empty; give a port, protocol, subnet or dscp, or leave it out")
        if self.protocol == "icmp" and self.port:
            raise InputError("icmp has no ports; remove the port or the protocol")
        return self

    @property
    def ports(self) -> tuple[int, int] | None:
        return None if self.port is None else port_range(self.port)

    def stated(self) -> dict[str, int | str]:
        return self.model_dump(exclude_none=True)


class Intent(Spec):
    """One intent. With `text`, the other fields hold its reading once `translated` is set."""

    name: Name
    traffic_class: Name = Field(default_factory=lambda fields: fields.get("name", ""), alias="class")
    priority: Annotated[Priority, one_of(Priority, "priority")] = "normal"
    per: Annotated[Per, one_of(Per, "scope")] = Field(default="class", description="Whom each cap binds.")
    model: ModelId | None = Field(default=None, description="By default the class's requests to every model.")
    match: Match | None = None
    link: Name | None = Field(default=None, description="By default every link.")
    when: Hours | None = Field(default=None, description="Such as 08:00-20:00. It may cross midnight.")
    timezone: Annotated[str, BeforeValidator(parse_timezone)] = Field(default="UTC", description="An IANA name.")
    days: Days = Field(default=(), description="Such as mon-fri or weekends.")
    otherwise: Annotated[Otherwise, one_of(Otherwise, "value of otherwise")] = Field(
        default="serve", description="What becomes of the class's requests outside the schedule."
    )
    objectives: tuple[Objective, ...] = Field(default=(), json_schema_extra={"maxItems": MAX_OBJECTIVES})
    window_s: Window = Field(
        default=60.0, alias="window", description="Over which objectives are judged; by default 60s."
    )
    optimize: Annotated[Optimize, one_of(Optimize, "goal to optimize")] = "throughput"
    text: str | None = Field(default=None, min_length=1, max_length=MAX_TEXT, description="In plain language.")
    translated: bool = Field(default=False, description="Set once the text has been read into the other fields.")

    @field_validator("window_s")
    @classmethod
    def _window_fits(cls, window_s: float) -> float:
        if not 1 <= window_s <= MAX_WINDOW_S:
            raise InputError(f"a window of {show('e2e', window_s)} is out of range; use 1s to 30d")
        return window_s

    @field_validator("objectives")
    @classmethod
    def _few_and_distinct(cls, objectives: tuple[Objective, ...]) -> tuple[Objective, ...]:
        if len(objectives) > MAX_OBJECTIVES:
            raise InputError(f"an intent holds at most {MAX_OBJECTIVES} objectives; split it")
        return tuple(dict.fromkeys(objectives))

    @model_validator(mode="after")
    def _class_is_free(self) -> Self:
        free_class(self.traffic_class)
        return self

    @model_validator(mode="after")
    def _otherwise_can_apply(self) -> Self:
        if self.otherwise != "serve" and self.match:
            raise InputError(f"otherwise: {self.otherwise} is about requests, and a match is about packets; remove one")
        if self.otherwise != "serve" and self.model:
            raise InputError(f"otherwise: {self.otherwise} closes a whole class; put it in an intent without a model")
        if self.otherwise != "serve" and not (self.when or self.days or self.untranslated):
            raise InputError(f"otherwise: {self.otherwise} needs a schedule; give when or days, or leave it out")
        return self

    @model_validator(mode="after")
    def _objectives_suit_the_scope(self) -> Self:
        if self.per == "tenant" and self.match:
            raise InputError("packets have no tenant; remove `per: tenant` or the match")
        if self.model and (self.match or self.link):
            raise InputError("a link knows no models; remove the model, or the match and the link")
        for each in self.objectives:
            if self.model and (each.metric in LINK_METRICS or each.metric == "engine_share"):
                raise InputError(f"{each.metric} is shared by all models; put it in an intent without a model")
            if self.match and each.metric in _OF_REQUESTS_ALONE:
                raise InputError(f"{each.metric} is about requests, and match about packets; use two intents")
            if self.per == "tenant" and each.metric in _DIVISIBLE and not each.is_admission_cap:
                raise InputError(f"{each} cannot be held for each tenant; put it in an intent without `per: tenant`")
        return self

    @property
    def traffic(self) -> str:
        return traffic_label(self.traffic_class, self.model)

    @property
    def untranslated(self) -> bool:
        return self.text is not None and not self.translated

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.when, self.days, self.timezone)

    def active(self, at: datetime) -> bool:
        return self.schedule.active(at)

    def canonical(self) -> dict[str, Any]:
        """The form of JSON output. Keys beyond the first six appear only where they are not at their default."""
        return {
            "name": self.name,
            "class": self.traffic_class,
            "priority": self.priority,
            "match": self.match.stated() if self.match else None,
            "when": self.when,
            "objectives": [objective.model_dump() for objective in self.objectives],
            **self.model_dump(
                mode="json",
                include={"per", "model", "link", "timezone", "days", "otherwise", "window_s", "optimize", "text"},
                exclude_defaults=True,
            ),
        }

    def document(self) -> dict[str, Any]:
        """The form of a file, which reads back as an equal intent."""
        spec = {"class": self.traffic_class} | self.model_dump(
            mode="json", by_alias=True, exclude={"name", "traffic_class"}, exclude_defaults=True
        )
        if self.untranslated and "traffic_class" not in self.model_fields_set:
            del spec["class"]  # the text may name another
        if "window" in spec:
            spec["window"] = f"{self.window_s!r}".removesuffix(".0") + "s"
        if self.objectives:
            spec["objectives"] = [_written(objective) for objective in self.objectives]
        return {"apiVersion": API_VERSION, "kind": "Intent", "metadata": {"name": self.name}, "spec": spec}


def _written(objective: Objective) -> str | dict[str, Any]:
    """As text, unless that would round the value."""
    try:
        exact = Objective.parse(str(objective)) == objective
    except InputError:
        exact = False
    return str(objective) if exact else objective.model_dump()
