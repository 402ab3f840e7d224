"""The scenarios: loads drawn from real traces, sized to a machine's measured speed, and changed midway."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from engine.knobs import BLOCK_TOKENS
from engine.reports import WorkerInfo
from engine.scheduler.step_time import fit
from intent.cluster.schema import Cluster
from intent.schema import Intent
from planner.model.site import Site
from setpoint.traffic.prompts import TimedPrompt, Workload, scaled
from setpoint.traffic.traces import Trace, read_trace

TRACES = "azure-2023-conversation.csv", "mooncake-conversation.jsonl", "agent-sessions"
CHAT_PROMPT, CHAT_OUTPUT, BATCH_OUTPUT, AGENT_PROMPT = 64, 8, 32, 1024  # tokens, at most
CHAT_SHARE = 0.35  # of an engine in its exact formats, if each request ran alone
# Three classes of one priority: most prompt and output tokens, and targets as multiples of the idle latency.
MIXED = {"short": (24, 16, {"ttft": 5, "tpot": 8}), "medium": (120, 24, {"ttft": 6}), "long": (700, 8, {"ttft": 8})}
MIXED_SHARE = 0.4  # like CHAT_SHARE, in equal parts
FLOOD = 1.5  # times what the fastest format could prefill
BULK = "copy (port 873)"
SETTLING_S = 150
STEADY, STEADY_S = "steady", SETTLING_S + 600  # no change, to see the planner leave things alone


class Arrival(NamedTuple):
    at_s: float
    traffic_class: str
    prompt: list[int]
    output_tokens: int


class Conditions(NamedTuple):
    slowdown: float = 1.0
    bulk: bool = False  # a copy takes all of the link that it can get
    path_share: float = 1.0  # of the link's capacity


Load = Callable[[int, float, float], list[Arrival]]  # from a seed, a start and an end


@dataclass(frozen=True)
class Scenario:
    name: str
    site: Site
    intents: list[Intent]
    arrivals: list[Arrival] = field(repr=False)
    seconds: float
    before: Conditions
    after: Conditions

    @property
    def change_s(self) -> float:
        return self.seconds / 2

    def conditions(self, at_s: float) -> Conditions:
        return self.before if at_s < self.change_s else self.after

    def phase(self, index: int) -> "Scenario":
        """The time before the change, or after it, as a scenario of its own."""
        start, span = index * self.change_s, self.change_s
        arrivals = [each._replace(at_s=each.at_s - start) for each in self.arrivals if 0 <= each.at_s - start < span]
        conditions = self.conditions(start)
        return replace(self, arrivals=arrivals, seconds=span, before=conditions, after=conditions)


class Scenarios:
    """`info` is what one worker that does both phases measured of itself."""

    NAMES = ("flood", "long-prompts", "working-set", "congested-link", "slow-path", "neighbour", "mixed", "mixed-shift")

    def __init__(self, info: WorkerInfo, traces: Path) -> None:
        self._info = info
        self._azure, self._mooncake, self._agents = (read_trace(traces / name) for name in TRACES)
        models = [fit(tuple(profile.steps)) for profile in info.profiles]
        self._exact, self._fastest = models[0], min(models, key=lambda model: model.prefill_s(256))

    def make(self, name: str, seed: int, seconds: float) -> Scenario:
        idle_s, gap_s = self._exact.prefill_s(CHAT_PROMPT), self._exact.prefill_s(1, CHAT_PROMPT)
        chat, batch = _intent("chat", "high", f"ttft p95 <= {4 * idle_s:.3f}s"), _intent("batch", "low")
        budget = _intent("default", "normal", "quality_loss <= 1%")
        alone, calm = Site(Cluster(), {"w0": self._info}), Conditions()
        chatting, flood = self._interactive("chat", CHAT_PROMPT, CHAT_OUTPUT, CHAT_SHARE), self._batch(1000)

        def scenario(
            site: Site, intents: list[Intent], first: list[Load], second: list[Load], *conditions: Conditions
        ) -> Scenario:
            halves = (first, 0, seconds / 2), (second, seconds / 2, seconds)
            arrivals = sorted(each for loads, start, end in halves for load in loads for each in load(seed, start, end))
            return Scenario(name, site, intents, arrivals, seconds, *(conditions or (calm, calm)))

        if name == "flood":
            return scenario(alone, [chat, batch, budget], [chatting], [chatting, flood])
        if name == STEADY:
            return scenario(alone, [chat, batch, budget], [chatting, flood], [chatting, flood])
        if name == "long-prompts":
            chat = _intent("chat", "high", f"ttft p95 <= {6 * idle_s:.3f}s", f"tpot p95 <= {12 * gap_s:.3f}s")
            return scenario(alone, [chat, batch], [chatting, self._batch(96)], [chatting, self._batch(1500)])
        if name == "neighbour":
            loads = [chatting, flood]
            return scenario(alone, [chat, batch, budget], loads, loads, calm, Conditions(slowdown=1.8))
        if name in ("mixed", "mixed-shift"):
            intents, (short, *others) = [*map(self._mixed_intent, MIXED), batch], map(self._mixed_load, MIXED)
            first = [short, *others] if name == "mixed" else [*others, flood]
            return scenario(alone, intents, first, [short, *others, flood])
        if name == "working-set":
            agents = _intent("agents", "high", f"ttft p75 <= {self._fastest.prefill_s(AGENT_PROMPT) / 4:.3f}s")
            small = Site(Cluster(), {"w0": with_fields(self._info, device_blocks=4 * AGENT_PROMPT // BLOCK_TOKENS)})
            return scenario(small, [agents, budget], [self._sessions(3)], [self._sessions(12)])
        split, loads, copy = self._split(idle_s), [chatting, flood], {"match": {"port": 873}}
        if name == "congested-link":
            intents = [_intent("chat", "normal", f"ttft p95 <= {5 * idle_s:.3f}s"), _intent("copy", "normal", **copy)]
            return scenario(split, [*intents, batch, budget], loads, loads, calm, Conditions(bulk=True))
        intents = [_intent("chat", "high", f"ttft p95 <= {6 * idle_s:.3f}s"), _intent("copy", "low", **copy), batch]
        return scenario(split, intents, loads, loads, Conditions(bulk=True), Conditions(bulk=True, path_share=0.5))

    def _split(self, idle_s: float) -> Site:
        """A prefill and a decode worker, on a link that carries KV twice as fast as the exact formats compute it."""
        capacity = round(2 * 8 * CHAT_PROMPT * self._info.profiles[0].kv_bytes_per_token / idle_s)
        workers = [{"name": "p0", "role": "prefill"}, {"name": "d0", "role": "decode"}]
        links = [{"name": "kv", "interface": "eth1", "capacity": capacity}]
        prefill, decode = with_fields(self._info, role="prefill"), with_fields(self._info, role="decode")
        infos = {"p0": prefill, "d0": with_fields(decode, kv_address=("10.0.0.2", 7100))}
        return Site(Cluster.model_validate({"workers": workers, "links": links}), infos)

    def _interactive(self, traffic_class: str, prompt_tokens: int, output_tokens: int, share: float) -> Load:
        workload = scaled(self._azure, prompt_tokens, output_tokens)
        each_s = self._exact.prefill_s(round(workload.mean_prompt_tokens))
        each_s += (workload.mean_output_tokens - 1) * self._exact.prefill_s(1, prompt_tokens)
        return _paced(traffic_class, workload, share / each_s)

    def _mixed_load(self, name: str) -> Load:
        prompt_tokens, output_tokens, _ = MIXED[name]
        return self._interactive(name, prompt_tokens, output_tokens, MIXED_SHARE / len(MIXED))

    def _mixed_intent(self, name: str) -> Intent:
        prompt_tokens, _, times_idle = MIXED[name]
        idle_s = {"ttft": self._exact.prefill_s(prompt_tokens), "tpot": self._exact.prefill_s(1, prompt_tokens)}
        return _intent(name, "normal", *(f"{key} p95 <= {n * idle_s[key]:.3f}s" for key, n in times_idle.items()))

    def _batch(self, prompt_tokens: int) -> Load:
        workload = scaled(self._mooncake, prompt_tokens, BATCH_OUTPUT)
        each_s = (workload.mean_prompt_tokens + workload.mean_output_tokens) * self._fastest.prefill_s(256) / 256
        return _paced("batch", workload, FLOOD / each_s)

    def _sessions(self, count: int) -> Load:
        """That many conversations take turns, at a rate that an engine with no cache could just not keep up with."""
        workload, sessions = scaled(self._agents, AGENT_PROMPT, CHAT_OUTPUT), defaultdict(list)
        for request in self._agents.requests:
            sessions[request.blocks[:1]].append(request)
        longest = sorted(sessions.values(), key=len)[-2 * 12 :]
        every_s = self._fastest.prefill_s(round(workload.mean_prompt_tokens))

        def load(seed: int, start: float, end: float) -> list[Arrival]:
            chosen = random.Random(seed).sample(longest, len(longest))[:count]
            turns = [islice(cycle(session), len(session) // 3, None) for session in chosen]
            requests = [next(turn) for turn in islice(cycle(turns), int((end - start) / every_s))]
            calls = _calls(workload, replace(self._agents, requests=requests), seed)
            return [Arrival(start + at * every_s, "agents", *call[1:]) for at, call in enumerate(calls)]

        return load


def _paced(traffic_class: str, workload: Workload, rate: float) -> Load:
    """A stretch of the trace that the seed picks, with its own bursts, in time that is scaled to `rate`."""

    def load(seed: int, start: float, end: float) -> list[Arrival]:
        count, requests = round(rate * (end - start)), workload.trace.requests
        count = min(count, len(requests) - 1)
        first = random.Random(f"{seed} {start} {traffic_class}").randrange(len(requests) - count)
        stretch = requests[first : first + count + 1]
        span_s = stretch[-1].arrival_s - stretch[0].arrival_s or 1
        calls = _calls(workload, replace(workload.trace, requests=stretch[:-1]), 2 * seed + (start > 0))
        return [
            Arrival(start + (call.arrival_s - stretch[0].arrival_s) / span_s * (end - start), traffic_class, *call[1:])
            for call in calls
        ]

    return load


def _calls(workload: Workload, part: Trace, seed: int) -> list[TimedPrompt]:
    return list(replace(workload, trace=part, seed=seed))


def _intent(name: str, priority: str, *objectives: str, **fields: object) -> Intent:
    return Intent.model_validate(
        {"name": name, "priority": priority, "objectives": objectives, "window": "30s", **fields}
    )
