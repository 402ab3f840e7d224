"""What each engine calls things, and which knobs it has. docs/reference/external-workers.md has the same tables."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.knobs import ClassKnobs, WorkerKnobs, specs

LIVE_KNOBS = tuple(name for name, spec in specs(ClassKnobs).items() if spec.external)


class ExternalKnobs(WorkerKnobs):
    """Of these, only a class's `LIVE_KNOBS` exist. The two limits below only bound the search for those."""

    token_budget: int = 4096
    max_running: int = 1024


@dataclass(frozen=True)
class Kind:
    restart_knobs: Mapping[str, str]  # the flags that set each, with {} for its value
    max_running: int  # assumed where neither the server nor the cluster file says
    token_budget: int
    largest_defaults: Mapping[str, int]  # of those two, on any hardware
    metrics: Mapping[str, str]  # by the field of `ServerLoad`; `hits` and `queries` are counters
    metrics_flag: str  # without which it shows none
    cached_flag: str  # without which its answers don't count cached tokens
    priority_sign: int  # 1 if the higher value wins, -1 if the lower, 0 if requests have no such field
    salts: bool  # it keeps the prefixes of different `cache_salt`s apart
    name_flag: str  # sets the name under which it lists its model
    running_usage: bool = True  # it takes `continuous_usage_stats`
    null_usage: bool = False  # without that, each event of a completion has `usage: null`
    joins_stop: bool = True  # a stream that hits its limit has the text that might have begun a stop string
    joins_adapter_names: bool = False  # an adapter is asked for as `base:adapter`
    loads_adapters: bool = True  # under new names, while it runs
    may_sleep: bool = False  # when idle, and a request for its metrics keeps it awake
    closes_connections: bool = False  # after a stream, so that none can be used again
    caches_by_slot: bool = False  # each slot keeps its last prompt, to the token
    caches_by_block: bool = False  # its metrics give the size of a block
    reused_words: int = 160  # a prompt of so many is longer than a block of its cache
    prefills_apart: bool = False  # prompts get steps of their own
    parse_path: str = ""  # reads a chat and computes nothing, where a malformed chat gets a 500 and not a 400
    is_opaque: bool = False  # only OpenAI's own routes and fields are known of it, and each request may cost money

    @property
    def flags_to_measure(self) -> list[str]:
        return [flag for flag in (self.metrics_flag, self.cached_flag) if flag]

    def flags(self, knob: str, value: object = None) -> list[str]:
        return [word.replace("{}", str(value)) for word in self.restart_knobs[knob].split()]


KINDS = {
    "llama.cpp": Kind(
        restart_knobs={"max_running": "--parallel {} --kv-unified", "token_budget": "--batch-size {}"},
        max_running=4,
        token_budget=2048,
        largest_defaults={},
        metrics={"running": "llamacpp:requests_processing", "waiting": "llamacpp:requests_deferred"},
        metrics_flag="--metrics",
        cached_flag="",
        priority_sign=0,
        salts=False,
        name_flag="--alias",
        running_usage=False,
        joins_stop=False,
        loads_adapters=False,
        may_sleep=True,
        closes_connections=True,
        caches_by_slot=True,
        reused_words=48,
        parse_path="/apply-template",
    ),
    "vllm": Kind(
        restart_knobs={
            "max_running": "--max-num-seqs {}",
            "token_budget": "--max-num-batched-tokens {}",
            "chunk": "--long-prefill-token-threshold {}",
            "priority": "--scheduling-policy priority",
        },
        max_running=256,
        token_budget=2048,
        largest_defaults={"max_running": 1024, "token_budget": 16384},
        metrics={
            "running": "vllm:num_requests_running",
            "waiting": "vllm:num_requests_waiting",
            "kv_used": "vllm:kv_cache_usage_perc",
            "hits": "vllm:prefix_cache_hits_total",
            "queries": "vllm:prefix_cache_queries_total",
        },
        metrics_flag="",
        cached_flag="--enable-prompt-tokens-details",
        priority_sign=-1,
        caches_by_block=True,
        salts=True,
        name_flag="--served-model-name",
    ),
    "sglang": Kind(
        restart_knobs={
            "max_running": "--max-running-requests {}",
            "token_budget": "--chunked-prefill-size {}",
            "priority": "--enable-priority-scheduling",
        },
        max_running=256,
        token_budget=8192,
        largest_defaults={"max_running": 4096, "token_budget": 16384},
        metrics={
            "running": "sglang:num_running_reqs",
            "waiting": "sglang:num_queue_reqs",
            "kv_used": "sglang:token_usage",
            "hit_rate": "sglang:cache_hit_rate",
        },
        metrics_flag="--enable-metrics",
        cached_flag="--enable-cache-report",
        priority_sign=1,
        salts=True,
        name_flag="--served-model-name",
        null_usage=True,
        prefills_apart=True,
        joins_adapter_names=True,
    ),
    "openai": Kind(
        restart_knobs={},
        max_running=256,
        token_budget=8192,
        largest_defaults={},
        metrics={},
        metrics_flag="",
        cached_flag="",
        priority_sign=0,
        salts=False,
        name_flag="",
        running_usage=False,
        joins_stop=False,
        loads_adapters=False,
        is_opaque=True,
    ),
}
