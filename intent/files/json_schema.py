"""A JSON Schema of intent and cluster files, for editors.

It describes the plain spelling. The reader forgives more, and also checks what a schema cannot, such as units.
"""

from collections.abc import Iterable
from typing import Any, get_args

from intent.cluster.schema import Cluster, Engine, LinkSpec, Mode, PlannerSpec, Role, Routing, Runtime, WorkerSpec
from intent.fields import NAME, Spec
from intent.schedule import DAYS
from intent.schema import DSCP_NAMES, MAX_OBJECTIVES, MAX_TEXT, Protocol
from intent.vocabulary import API_VERSION, LATENCY_METRICS, METRICS, Optimize, Priority

Schema = dict[str, Any]

_STAT = r"(mean|p[0-9]{1,3}(\.[0-9]+)?)"


def file_schema() -> Schema:
    kinds = {"Intent": intent_schema(), "Cluster": cluster_schema()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Setpoint intent or cluster",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(kinds)}},
        "allOf": [{"if": {"properties": {"kind": {"const": kind}}}, "then": schema} for kind, schema in kinds.items()],
    }


def intent_schema() -> Schema:
    timed = "|".join(metric for metric in METRICS if metric in LATENCY_METRICS)
    others = "|".join(metric for metric in METRICS if metric not in LATENCY_METRICS)
    written = _text(
        "METRIC [STATISTIC] <= VALUE, or >= VALUE.",
        pattern=rf"^(({timed})( {_STAT})?|{others}) ?[<>]=? ?\$?[0-9.][ -~]*$",
        examples=["ttft p95 <= 800ms", "quality_loss <= 2%", "bandwidth >= 100Mbit/s"],
    )
    canonical = _object(
        "In base units.",
        ["metric", "op", "value"],
        metric=_choice("What is measured.", METRICS),
        stat={"type": ["string", "null"], "pattern": f"^{_STAT}$"},
        op=_choice("The direction of the bound.", ["<=", ">="]),
        value={"type": "number", "minimum": 0},
    )
    match = _object(
        "Other traffic on a link. A port or subnet matches either end of a connection.",
        port={"anyOf": [_integer("A port.", 1, 65535), _text("A range.", pattern="^[0-9]{1,5}(-[0-9]{1,5})?$")]},
        protocol=_choice("With a port and no protocol: TCP and UDP.", get_args(Protocol)),
        subnet=_text("In CIDR form.", examples=["10.0.0.0/24"]),
        dscp={"anyOf": [_integer("A code point.", 0, 63), {"enum": [*DSCP_NAMES, *map(str.upper, DSCP_NAMES)]}]},
    )
    spec = _object(
        "What a class of traffic must get.",
        priority=_choice("By default normal.", get_args(Priority)),
        objectives={"type": "array", "maxItems": MAX_OBJECTIVES, "items": {"anyOf": [written, canonical]}},
        window=_text("Over which objectives are judged; by default 60s.", pattern="^[0-9][0-9. ]*[a-z][0-9a-z]*$"),
        optimize=_choice("What to improve once the objectives hold.", get_args(Optimize)),
        match=match | {"minProperties": 1},
        link=_name("By default every link."),
        when=_text("It may cross midnight.", pattern="^[0-9]{1,2}:[0-5][0-9]-[0-9]{1,2}:[0-5][0-9]$"),
        days={"anyOf": [{"type": "array", "items": {"enum": list(DAYS)}}, _text("Such as mon-fri or weekends.")]},
        timezone=_text("An IANA name; by default UTC."),
        text=_text("The intent in plain language.", minLength=1, maxLength=MAX_TEXT),
        translated=_flag("Set once the text has been read into the other fields."),
        **{"class": _name("By default the intent's name.")},
    )
    document = _document("Intent", spec | {"minProperties": 1}, named=True)
    example = {"apiVersion": API_VERSION, "kind": "Intent", "metadata": {"name": "chat"}}
    return document | {"examples": [example | {"spec": {"priority": "high", "objectives": ["ttft p95 <= 800ms"]}}]}


def cluster_schema() -> Schema:
    worker = _object(
        "An embedded worker, or an engine that already runs.",
        ["name"],
        name=_name("Unique among workers."),
        role=_choice("By default both.", get_args(Role)),
        device=_text("By default auto.", pattern="^(auto|cpu|cuda(:[0-9]+)?)$"),
        engine=_choice("By default embedded.", get_args(Engine)),
        url=_url("Where an engine other than the embedded one listens."),
        threads=_integer("CPU threads.", 1, 1024),
        node=_text("On Ray, the IP address or host name of the node to run on."),
        netns=_text("The network namespace to run in."),
        kvAddress=_text("HOST:PORT at which it listens for KV."),
        deviceTier=_text("Memory for KV on the device, such as 2GiB."),
        maxHostTier=_text("The most host memory that the planner may take for KV."),
        maxDiskTier=_text("The most disk that the planner may take for KV."),
        apiKeyEnv=_text("The environment variable that holds an external server's key."),
        maxRunning=_integer("How many requests an external server runs at once.", 1, 4096),
        tokenBudget=_integer("The most tokens in a step of an external server.", 1, 2**20),
        kvPorts={"description": "TCP ports, or ranges such as 5600-5610, on which an external server moves KV."},
    )
    link = _object(
        "An interface that Setpoint may shape.",
        ["name", "interface", "capacity"],
        name=_name("What an intent's link refers to."),
        interface=_text("As `ip link` lists it."),
        capacity=_text("With a unit, such as 25Gbit/s."),
        node=_text("On Ray, the node that has the interface; by default each."),
        netns=_text("The namespace that holds the interface."),
        takeOver=_flag("Replace a queueing discipline that someone else set up."),
        ingress=_flag("Shape what arrives, too."),
    )
    planner = _object(
        "The planner's freedom, and the language model that it asks.",
        mode=_choice("In advise, plans wait for approval.", get_args(Mode)),
        model=_text("By default the served model."),
        endpoint=_url("The base URL of an OpenAI-compatible API."),
        apiKeyEnv=_text("The environment variable that holds the endpoint's key."),
    )
    key = _object(
        "An inference key. It decides the class of the requests that carry it.",
        ["class"],
        keyEnv=_text("The environment variable that holds it."),
        sha256=_text("Its digest.", pattern="^[0-9a-fA-F]{64}$"),
        **{"class": _name("Of its requests.")},
    )
    webhook = _object(
        "Where changes of an intent's state are posted.",
        url=_url("Its URL."),
        urlEnv=_text("The environment variable that holds its URL."),
        secretEnv=_text("The environment variable that holds the secret to sign with."),
    )
    bounds = _object("Of one role.", ["max"], min=_integer("By default 1.", 1, 64), max=_integer("The most.", 1, 64))
    replicas = _object("How many workers the planner may give each role.", both=bounds, prefill=bounds, decode=bounds)
    spec = _object(
        "What exists.",
        runtime=_choice("Where the workers and link agents run; by default on this machine.", get_args(Runtime)),
        replicas=replicas,
        model=_text("A hub name, a folder or a GGUF file."),
        costPerHour={"description": "In USD.", "type": "number", "minimum": 0},
        workers={"type": "array", "items": _completed(WorkerSpec, worker)},
        links={"type": "array", "items": _completed(LinkSpec, link)},
        apiKeys={"type": "array", "items": key, "minItems": 1},
        webhooks={"type": "array", "items": webhook},
        planner=_completed(PlannerSpec, planner),
        pin={"description": "Worker knobs that the planner must leave at these values.", "type": "object"},
        qualityText=_text("A file on which quality loss is measured."),
        diskTierPath=_text("The folder of the workers' disk tiers."),
        routing=_choice("How a request's worker is chosen.", get_args(Routing)),
        peerFetch=_flag("A worker may pull a cached prefix from another."),
        recordTrace=_text("A file to which the gateway appends its traffic, without the text."),
        corsOrigins={"type": "array", "items": _text("Of web pages that may call the inference port, or *.")},
    )
    return _document("Cluster", _completed(Cluster, spec), named=False)


def _completed(model: type[Spec], schema: Schema) -> Schema:
    """With every key that the model reads, so that an editor never marks a valid one."""
    return schema | {"properties": {field.alias: {} for field in model.model_fields.values()} | schema["properties"]}


def _document(kind: str, spec: Schema, named: bool) -> Schema:
    unused = {"description": "Accepted, and not stored."}
    metadata = _object("", ["name"] * named, name=_name("Unique."), labels=unused, annotations=unused)
    required = ["apiVersion", "kind", "spec", *["metadata"] * named]
    return _object("", required, apiVersion={"const": API_VERSION}, kind={"const": kind}, metadata=metadata, spec=spec)


def _object(about: str, required: Iterable[str] = (), /, **properties: Schema) -> Schema:
    schema = {"description": about, "type": "object", "required": list(required), "properties": properties}
    return {key: value for key, value in schema.items() if value} | {"additionalProperties": False}


def _text(about: str, **more: object) -> Schema:
    return {"description": about, "type": "string", **more}


def _name(about: str) -> Schema:
    return _text(about, pattern=f"^{NAME.pattern}$")


def _url(about: str) -> Schema:
    return _text(about, pattern="^https?://")


def _choice(about: str, words: Iterable[str]) -> Schema:
    return _text(about, enum=list(words))


def _integer(about: str, least: int, most: int) -> Schema:
    return {"description": about, "type": "integer", "minimum": least, "maximum": most}


def _flag(about: str) -> Schema:
    return {"description": about, "type": "boolean"}
