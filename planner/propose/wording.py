"""Words symptoms and findings for the operator who reads a plan."""

import math
from collections.abc import Iterable, Mapping

from intent.units import show
from planner.model.finding import Cause, Finding
from planner.propose.findings import explained_goals
from planner.propose.scoring import Scorer

_FOR_OPERATORS = {
    Cause.OVERLOAD: "The batch is full, so requests queue for a slot.",
    Cause.INTERFERENCE: "Steps with prefill take up to {seconds}, and other requests wait for them.",
    Cause.LARGE_BATCH: "Decoding {requests} requests at once takes {seconds} a step.",
    Cause.LOW_PRIORITY: "Class {subject} has a higher priority, so its requests are served first.",
    Cause.EQUAL_PRIORITY: "Class {subject} has a backlog, and competes at the same priority.",
    Cause.CACHE_MISS: "Prefixes are evicted before they are reused; with no eviction the hit rate would be {hit_rate}.",
    Cause.REPEATED_TEXT: "The output often repeats earlier text, so speculative decoding would speed it up.",
    Cause.MEMORY: "The weights and the KV cache take too much memory.",
    Cause.KV_TRANSFER: "KV transfers share the link with {subject}, which takes all the bandwidth that it can get.",
    Cause.SLOW_PATH: "The path behind link {subject} delivers only {rate} of {shaped_rate}.",
    Cause.SLOW_WORKER: "Worker {subject} runs at {share:.0%} of its measured speed.",
    Cause.LOST_WORKER: "{subject} is lost.",
    Cause.NONE: "No other traffic explains it, so the model may be too slow in its present weight format.",
}


def sentence(finding: Finding, templates: Mapping[Cause, str] = _FOR_OPERATORS) -> str:
    return templates[finding.cause].format(
        subject=finding.subject,
        seconds=show("ttft", finding.seconds, 2),
        requests=finding.requests,
        share=finding.share,
        hit_rate=show("cache_hit_rate", finding.share, 2),
        rate=show("bandwidth", finding.bit_s, 3),
        shaped_rate=show("bandwidth", finding.shaped_bit_s, 3),
    )


def sentences(findings: Iterable[Finding]) -> str:
    return " ".join(map(sentence, findings))


def symptoms(score: Scorer) -> str:
    parts = []
    for goal in explained_goals(score):
        metric, observed = goal.objective.metric, score.situation.readings[goal].value
        if goal not in score.situation.violated or observed is None:
            value = f"is heading for {show(metric, score.present.predicted[goal], 2)}"
        else:
            value = "is lost to failures" if observed == math.inf else f"is {show(metric, observed, 2)}"
        parts.append(f"{goal.label} {value}, target {show(metric, goal.objective.value, 3)}.")
    return " ".join(parts) or "Priorities on a link do not hold."
