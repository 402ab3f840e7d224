"""What the name of a Prometheus series says. A name is understood only if each of its words is."""

import re

LATENCIES = {
    "ttft": "ttft|(time to )?first token",
    "itl": "itl|inter ?token",
    "tpot": "tpot|per output token",
    "kv_transfer_time": "kv transfer",
    "e2e": "e2e|end to end|request (duration|latency)",
}
UNITS = {"s": "seconds?", "ms": "ms|millis|milliseconds?", "us": "us|micros|microseconds?", "ns": "ns|nanoseconds?"}
OUTCOMES = {True: "success(es|ful)?|succeeded|completed|ok|good", False: "errors?|fail(ed|ures?)?|bad|5xx"}

_REQUESTS = "requests?|responses?|handled|calls"
# These say who measured a request, and do not change what is measured.
_NEUTRAL = (
    "vllm|sglang|llamacpp|tgi|setpoint|gen ai|llm|inference|model|gateway|frontend|server|service|app|api|http|grpc|rpc"
)
# By Prometheus's convention a name's first word is its application, which can be any word but these.
_NO_APPLICATION = (
    "normali[sz]ed|weighted|scaled|relative|adjusted|delta|excess|log|per|non?|target|slo|budget|threshold|timeout"
    "|predicted|estimated|expected|queued?|prefill|decode|(un)?cached?|db|database|sql|disk|dns|retr(y|ied)"
    "|slow|fast|active|pending|running|waiting|failed|rejected|dropped|aborted"
)


def says(pattern: str, text: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", _spaced(text)))


def named(choices: dict[str, str], text: str) -> list[str]:
    return [choice for choice, pattern in choices.items() if says(pattern, text)]


def unknown_in_latency(name: str, service: str) -> list[str]:
    """The words that may make it something other than a request's latency: `per 1k tokens`, `normalized`."""
    known = [*LATENCIES.values(), *UNITS.values(), "requests?|time|latency|duration|in|histogram|bucket$|count$"]
    return _unknown(name, service, known)


def counts_requests(name: str, service: str) -> bool:
    """Whether the series counts all requests: it is a request counter, or the count of a latency histogram."""
    if name.endswith("_count") and says("|".join([*LATENCIES.values(), "latency|duration"]), name):
        return not (unknown_in_latency(name, service) or says(LATENCIES["itl"], name))  # that one counts tokens
    return says(_REQUESTS, name) and not _unknown(name, service, [_REQUESTS, "num|total|count"])


def counts_outcome_of(name: str, total: str) -> bool:
    """Whether `name` adds only an outcome to the words of `total`: `http_errors_total`, but not `disk_errors_total`."""
    rest = _without([*OUTCOMES.values(), _REQUESTS, "num|total|count"], _spaced(name))
    return set(rest) <= set(_spaced(total).split())


def _unknown(name: str, service: str, known: list[str]) -> list[str]:
    words = _spaced(name)
    unknown = _without([*known, _NEUTRAL, *_spaced(service).split()], words)
    if unknown and words.startswith(f"{unknown[0]} ") and not says(_NO_APPLICATION, unknown[0]):
        return unknown[1:]
    return unknown


def _without(patterns: list[str], words: str) -> list[str]:
    return re.sub(rf"\b({'|'.join(patterns)})\b", " ", words).split()


def _spaced(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower()).strip()
