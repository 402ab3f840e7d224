"""Chunked prefill from outside: ever longer beginnings of a prompt are sent ahead, and the server's cache keeps them.

The request itself follows unchanged, so a slice can only waste work, and never change what is asked.
"""

from engine.gateway.api.bodies import CHAT, COMPLETIONS
from engine.gateway.upstreams.external.events import Json, usage_of
from engine.gateway.upstreams.external.request import ProxiedRequest
from engine.gateway.upstreams.external.server import ServerClient

_SHARED = ("model", "cache_salt", "priority", "id_slot")  # a slice needs the request's own
_OWN_WAY = ("lora", "echo", "truncate_prompt_tokens", "prompt_embeds", "kv_transfer_params", "use_beam_search")


def can_slice(proxied: ProxiedRequest) -> bool:
    """With an image, or with one of these fields, the server would make no use of the slices."""
    body = proxied.body
    uncached = body.get("cache_prompt") is False or body.get("prompt_logprobs") is not None
    own_way = any(body.get(name) for name in _OWN_WAY) or "id_slot" in body
    return proxied.sequences == 1 and not (proxied.is_embedding or proxied.has_media or uncached or own_way)


async def tokenize(server: ServerClient, proxied: ProxiedRequest, model: str) -> list[int]:
    """The prompt as the server will read it. Empty if it does not say."""
    body, prompt = proxied.body | {"model": model}, proxied.body.get("prompt")
    is_llama_cpp = server.address.engine == "llama.cpp"
    if proxied.path == CHAT and is_llama_cpp:
        prompt = (await server.ask("/apply-template", body)).get("prompt")
    elif proxied.path == CHAT:
        prompt = (await server.ask("/tokenize", body)).get("tokens")
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    if isinstance(prompt, str):
        add_special = proxied.path == CHAT or body.get("add_special_tokens") is not False
        question = {"model": model, "content": prompt, "add_special": add_special, "parse_special": True}
        prompt = (await server.ask("/tokenize", question if is_llama_cpp else body | {"prompt": prompt})).get("tokens")
    return prompt if isinstance(prompt, list) and set(map(type, prompt)) == {int} else []


async def send(server: ServerClient, body: Json, tokens: list[int]) -> int | None:
    """One slice of the request `body`. Returns how many of the tokens the server had, if it says."""
    question = {name: body[name] for name in _SHARED if name in body} | {"prompt": tokens}
    if server.address.engine == "llama.cpp":
        usage = usage_of(await server.ask("/completion", question | {"n_predict": 1, "cache_prompt": True}))
        return (usage and usage.cached_tokens) or 0
    usage = usage_of(await server.ask(COMPLETIONS, question | {"max_tokens": 1, "temperature": 0}))
    return usage.cached_tokens if usage else 0
