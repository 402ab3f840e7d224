"""Embeddings through `setpoint serve`, against sentence-transformers in this process: their speed and their cosine."""

import base64
import importlib.util
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import httpx
import numpy as np
import typer
from numpy.typing import NDArray

from engine.model.quality import read_text
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.servers import setpoint_server
from setpoint.processes.factory import threads_each
from setpoint.processes.manager import downloaded
from setpoint.serve import stop_on_signals
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure

LEAST_COSINE = 0.999
# By name: the texts in one call, the calls in a round, and the fewest and the most words of a text.
LOADS = {"sentences": (256, 1, 5, 30), "passages": (64, 1, 80, 140), "queries": (1, 64, 4, 12)}
Embed = Callable[[list[str]], NDArray[np.float32]]


def main(
    model: Annotated[str, typer.Option(help="A hub name or a folder.")] = "sentence-transformers/all-MiniLM-L6-v2",
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Of each side, by turns.")] = 5,
    as_json: Json = False,
) -> None:
    """Both run on the CPU, with equal threads. Our time includes HTTP. Exits with 1 if a goal is missed."""
    if importlib.util.find_spec("sentence_transformers") is None:
        raise Failure("this benchmark needs its peer; run `pip install sentence-transformers`")
    import torch

    path, threads = downloaded(model), threads_each(1)
    torch.set_num_threads(threads)
    peer = importlib.import_module("sentence_transformers").SentenceTransformer(str(path), device="cpu")
    spec = {"model": model, "workers": [{"name": "e0", "device": "cpu", "threads": threads}]}
    with (
        stop_on_signals(),
        setpoint_server(spec) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=600) as client,
    ):
        sides = partial(_served, client), peer.encode
        run_parts({name: partial(_compare, *sides, _calls(*load), rounds) for name, load in LOADS.items()}, as_json)


def _calls(texts: int, calls: int, fewest: int, most: int) -> list[list[str]]:
    words, rng = read_text(None).split(), random.Random(0)

    def text() -> str:
        first = rng.randrange(len(words) - most)
        return " ".join(words[first : first + rng.randint(fewest, most)])

    return [[text() for _ in range(texts)] for _ in range(calls)]


def _served(client: httpx.Client, texts: list[str]) -> NDArray[np.float32]:
    """In base64, as the official client asks. Too long a text is cut, as the peer cuts it."""
    body = {"input": texts, "encoding_format": "base64", "truncate_prompt_tokens": -1}
    answer = client.post("/v1/embeddings", json=body)
    if answer.status_code != 200:
        raise Failure(f"a request failed: {answer.text}")
    return np.stack([np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in answer.json()["data"]])


def _compare(ours: Embed, peer: Embed, calls: list[list[str]], rounds: int) -> PartResult:
    """A first round warms both up, and gives the vectors. The ratio is the median of the rounds' own ratios."""
    own, theirs = (np.concatenate([embed(texts) for texts in calls]) for embed in (ours, peer))
    cosine = float(np.min(np.sum(own * theirs, 1) / np.linalg.norm(own, axis=1) / np.linalg.norm(theirs, axis=1)))
    pairs = [(_seconds(ours, calls), _seconds(peer, calls)) for _ in range(rounds)]
    ratio = statistics.median(peer_s / own_s for own_s, peer_s in pairs)
    own_rate, peer_rate = (len(own) / statistics.median(times) for times in zip(*pairs, strict=True))
    figures: dict[str, Any] = {"texts_per_s": own_rate, "peer_texts_per_s": peer_rate, "speed_ratio": ratio}
    goal = f"no slower than sentence-transformers, at a cosine of {LEAST_COSINE} or more"
    return PartResult(goal, ratio >= 1 and cosine >= LEAST_COSINE, figures | {"least_cosine": cosine})


def _seconds(embed: Embed, calls: list[list[str]]) -> float:
    started = time.perf_counter()
    for texts in calls:
        embed(texts)
    return time.perf_counter() - started
