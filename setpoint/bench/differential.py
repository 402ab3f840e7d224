"""Whether a real vLLM and llama-server answer the same through the gateway as directly, streamed and not."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.peers import GgufOption, LlamaOption, Peer, VllmModelOption, VllmOption, given_peers
from setpoint.bench.support.servers import setpoint_server
from setpoint.bench.support.shapes import SHAPES, Body
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.traffic.load import REQUEST_TIMEOUT_S

_VARYING = {"id", "created", "cached_tokens", "cache_n", "prompt_n"}  # llama-server's prompt_n is what was not cached
_TIMES = ("_ms", "_per_second")
# Neither keeps a prompt, since what was cached changes the last digits of a log-probability.
_FLAGS = {
    "vllm": ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--no-enable-prefix-caching"],
    "llama.cpp": ["--no-cache-prompt", "--threads", "1"],
}


def main(
    llama_server: LlamaOption = None,
    gguf: GgufOption = None,
    vllm_serve: VllmOption = None,
    vllm_model: VllmModelOption = "HuggingFaceTB/SmolLM2-135M-Instruct",
    as_json: Json = False,
) -> None:
    """Send each shape of request to each server that is given, both ways. Exits with 1 if an answer differs."""
    peers = given_peers(llama_server, gguf, vllm_serve, vllm_model)
    with stop_on_signals():
        run_parts({peer.engine: partial(_measure, peer) for peer in peers}, as_json)


def _measure(peer: Peer) -> PartResult:
    with (
        tempfile.TemporaryDirectory() as folder,
        peer.running(Path(folder), _FLAGS[peer.engine]),
        setpoint_server(peer.cluster) as gateway,
    ):
        return compare(peer.url, gateway.url, peer.model)


def compare(direct_url: str, gateway_url: str, model: str) -> PartResult:
    differing, served = {}, 0
    limits = httpx.Limits(max_keepalive_connections=0)  # llama-server closes a connection after each stream
    with httpx.Client(timeout=REQUEST_TIMEOUT_S, trust_env=False, limits=limits) as http:
        for name, (path, body) in SHAPES.items():
            for stream in (False, True):
                theirs, ours = (_ask(http, url + path, body, model, stream) for url in (direct_url, gateway_url))
                served += theirs["status"] == 200
                if difference := next(differences(theirs, ours), None):
                    differing[name + ", streamed" * stream] = difference
    asked = 2 * len(SHAPES)
    figures = {"shapes": len(SHAPES), "served": served, "refused": asked - served, "equal": asked - len(differing)}
    goal = "every answer is equal, but for ids, times and counts of cached tokens"
    return PartResult(goal, not differing and 2 * served > asked, figures | differing)


def _ask(http: httpx.Client, url: str, body: Body, model: str, stream: bool) -> Body:
    response = http.post(url, json=body | {"model": model, "stream": stream})
    kind = response.headers.get("Content-Type", "").partition(";")[0]
    answer = by_choice(response.text) if kind == "text/event-stream" else response.json()
    return {"status": response.status_code, "type": kind, "answer": answer}


def by_choice(stream: str) -> dict[str, list[Any]]:
    """A stream's events, in order for each choice. How the choices interleave is a matter of timing."""
    found = defaultdict(list)
    for data in (line.removeprefix("data: ") for line in stream.split("\n") if line):
        event: Body = json.loads(data) if data.startswith("{") else {"line": data}
        found[str([choice.get("index") for choice in event.get("choices", ())])].append(event)
    return dict(found)


def differences(theirs: Any, ours: Any, at: str = "") -> Iterator[str]:
    """Describes each difference. A field that may vary must still be in both. An `id` may vary only as a string."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for name in sorted(theirs.keys() | ours.keys()):
            if (name in theirs) != (name in ours):
                yield f"{at}.{name} is only in the {'direct' if name in theirs else 'relayed'} answer"
            elif not _may_vary(name, theirs[name]):
                yield from differences(theirs[name], ours[name], f"{at}.{name}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for number, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, f"{at}[{number}]")
    elif theirs != ours:
        yield f"{at} is {theirs!r:.200} directly, and {ours!r:.200} relayed"


def _may_vary(name: str, value: object) -> bool:
    return isinstance(value, str) if name == "id" else name in _VARYING or name.endswith(_TIMES)
