"""What a server says of how it was started."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from engine.gateway.upstreams.external.events import Json, read_object, whole_number
from engine.gateway.upstreams.external.server import Address, HttpAnswer, ServerClient, ServerFault


@dataclass(frozen=True)
class ServerSettings:
    """None where the server does not say."""

    model: str = ""  # the one that is timed: the cluster's if the server lists it, and else its first
    models: tuple[str, ...] = ()  # every name that it lists, but for adapters
    adapters: tuple[str, ...] = ()
    context_tokens: int | None = None
    max_running: int | None = None  # of all its replicas together
    token_budget: int | None = None  # of one attention rank
    priority_sign: int | None = None  # 0 if it does not schedule by priority
    replicas: int = 1
    attention_ranks: int = 1
    is_router: bool = False  # llama-server with a process for each model, which it loads on demand
    weight_version: str | None = None  # of SGLang, which labels its whole answers with it

    @property
    def at_launch(self) -> "ServerSettings":
        """Without what changes while the server runs."""
        return replace(self, models=(), adapters=(), weight_version=None)

    @property
    def query(self) -> str:
        """Directs a question to the model's own process, without loading it."""
        return "?" + urlencode({"model": self.model, "autoload": "false"}) if self.is_router else ""


async def read_settings(server: ServerClient, cluster_model: str, before: ServerSettings) -> ServerSettings:
    if server.kind.is_opaque:
        return await _of_provider(server, before)
    listed = await read_models(server, cluster_model)
    if server.address.engine == "llama.cpp":
        return await _of_llama_cpp(server, listed, before)
    if server.address.engine == "sglang":
        return await _of_sglang(server, listed)
    return listed


async def read_models(server: ServerClient, cluster_model: str) -> ServerSettings:
    """Only what /v1/models says."""
    cards = _cards(await server.get("/v1/models"))
    bases = _bases(cards)
    own = next((card for card in bases if cluster_model in _names(card)), bases[0])
    if server.address.known_as:  # only llama-server lists names that are different models
        own = _bound_card(server.address, bases, are_one_model=server.address.engine != "llama.cpp")
    return ServerSettings(
        model=str(own["id"]),
        models=tuple(name for card in bases for name in _names(card)),
        adapters=tuple(str(card["id"]) for card in cards if card not in bases),
        context_tokens=_size(own.get("max_model_len")),
    )


async def _of_provider(server: ServerClient, before: ServerSettings) -> ServerSettings:
    """Clients reach only the one model that the cluster file chose. A provider need not list that one, or any."""
    address, answer = server.address, await server.get("/v1/models")
    if answer.status == 429 and before.model:
        return before
    cards = [] if address.remote_model and answer.status in (403, 404, 405) else _cards(answer)
    if address.remote_model:
        own = next((card for card in cards if address.remote_model in _names(card)), {"id": address.remote_model})
    else:
        own = _bound_card(address, _bases(cards), are_one_model=False)
    return ServerSettings(model=address.remote_model or str(own["id"]), context_tokens=_size(own.get("max_model_len")))


def _bound_card(address: Address, cards: list[Json], are_one_model: bool) -> Json:
    wanted = (address.remote_model,) if address.remote_model else address.known_as
    if own := next((card for name in wanted for card in cards if name in _names(card)), None):
        return own
    if not address.remote_model and (are_one_model or len(cards) == 1):
        return cards[0]
    listed = ", ".join(str(card["id"])[:100] for card in cards[:5]) + ", …" * bool(cards[5:])
    raise ServerFault(f"it lists no model {wanted[0]}, but {listed}; name one of them in remoteModel")


def _cards(listed: HttpAnswer) -> list[Json]:
    cards = [card for card in _objects(read_object(listed.body).get("data")) if card.get("id")]
    if listed.status == 503:
        raise ServerFault("it answers HTTP 503; it may be loading")
    if not cards:
        raise ServerFault(f"/v1/models answers HTTP {listed.status} and lists no model; check the url")
    if cards[0].get("owned_by") == "setpoint":
        raise ServerFault("that is a Setpoint gateway; check the url, or choose another --inference-port")
    return cards


def _bases(cards: list[Json]) -> list[Json]:
    """Without the adapters."""
    return [card for card in cards if not card.get("parent")] or cards


def _names(card: Json) -> list[str]:
    aliases = card.get("aliases")
    return list(dict.fromkeys(map(str, [card["id"], *(aliases if isinstance(aliases, list) else ())])))


async def _of_llama_cpp(server: ServerClient, listed: ServerSettings, before: ServerSettings) -> ServerSettings:
    """A router is made to load the model only once. Later that would evict a model that somebody is using."""
    props = read_object((await server.get("/props")).body)
    if props.get("role") == "router":
        listed, known = replace(listed, is_router=True), before.is_router and before.model == listed.model
        answer = await server.get("/props" + (listed.query if known else "?" + urlencode({"model": listed.model})))
        if answer.status != 200 and known:
            return replace(before, models=listed.models)
        if answer.status != 200:
            raise ServerFault(
                f"its router has not loaded {listed.model}; load it, or name another as the cluster's model"
            )
        props = read_object(answer.body)
    slot = props.get("default_generation_settings")
    context = _size(slot.get("n_ctx")) if isinstance(slot, dict) else None
    return replace(listed, context_tokens=context, max_running=_size(props.get("total_slots")), priority_sign=0)


async def _of_sglang(server: ServerClient, listed: ServerSettings) -> ServerSettings:
    """Each replica runs `max_running_requests`, and its attention ranks share them."""
    info = await _sglang_page(server, "server_info")
    weight_version = (await _sglang_page(server, "model_info")).get("weight_version")
    replicas, ranks = _size(info.get("dp_size")) or 1, _size(info.get("attn_dp_size")) or 1
    if info.get("enable_dp_attention"):  # the older spelling, in which `dp_size` counts attention ranks
        replicas, ranks = 1, max(replicas, ranks)
    states = _objects(info.get("internal_states"))
    of_rank = min((_size(each.get("effective_max_running_requests_per_dp")) or 0 for each in states), default=0)
    of_replica = of_rank * ranks or _size(info.get("max_running_requests"))
    sign = -1 if info.get("schedule_low_priority_values_first") else 1
    by_priority = info.get("enable_priority_scheduling")
    return replace(
        listed,
        max_running=of_replica and of_replica * replicas,
        token_budget=_size(info.get("chunked_prefill_size")),
        priority_sign=None if by_priority is None else sign * bool(by_priority),
        replicas=replicas,
        attention_ranks=ranks,
        weight_version=weight_version if isinstance(weight_version, str) else None,
    )


async def _sglang_page(server: ServerClient, name: str) -> Json:
    """Older versions have it under `get_`."""
    answer = await server.get(f"/{name}")
    if answer.status != 200:
        answer = await server.get(f"/get_{name}")
    return read_object(answer.body)


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _size(value: Any) -> int | None:
    return whole_number(value) or None
