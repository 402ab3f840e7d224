"""A draft to intents: schedules find their targets, complements become metrics, and defaults are stated."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

from intent import conflicts
from intent.objective import Objective
from intent.schema import Intent
from intent.translate.draft import Claim, Draft, Item, Rank, Subject
from intent.translate.readers import roles
from intent.translate.readers.setting_scope import settings_of
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DEFAULT_CLASS, DEFAULT_STAT, LATENCY_METRICS


def assemble(passage: Passage, draft: Draft) -> tuple[list[Intent], list[str]]:
    """One intent for each subject and schedule, and the assumptions made on the way."""
    items = sorted(draft.items, key=lambda item: item.at)
    groups: dict[tuple[Subject, tuple[tuple[str, str], ...]], list[Item]] = defaultdict(list)
    for item in items:
        for subject in item.subjects:
            groups[subject, tuple(sorted(settings_of(passage, items, item).items()))].append(item)
    intents: list[Intent] = []
    for (subject, settings), group in groups.items():
        intents.append(_intent(subject, dict(settings), group, {intent.name for intent in intents}))
    conflicts.check(intents)
    return intents, _assumptions(passage, draft, intents)


def free_name(wanted: str, taken: set[str]) -> str:
    return next(
        name for name in (wanted, *(f"{wanted[:58]}-{n}" for n in range(2, len(taken) + 3))) if name not in taken
    )


def _intent(subject: Subject, settings: dict[str, str], items: list[Item], taken: set[str]) -> Intent:
    objectives = list(dict.fromkeys(_objective(item) for item in items if isinstance(item, Claim)))
    priorities = list(dict.fromkeys(item.priority for item in items if isinstance(item, Rank)))
    if set(priorities) in ({"high", "critical"}, {"low", "best-effort"}):  # one wish, said twice
        priorities = [priority for priority in priorities if priority in ("critical", "best-effort")]
    if len(priorities) > 1:
        raise NeedsClarification(f"Should {subject.name} be {' or '.join(priorities)}? Say it again with one of them.")
    bounds: dict[tuple[str, str | None, str], Objective] = {}
    for objective in objectives:
        if (other := bounds.setdefault((objective.metric, objective.stat, objective.op), objective)) != objective:
            raise NeedsClarification(
                f"For {subject.name}, is it {other} or {objective}?",
                f"{subject.name}: {{answer}}" if len(items) == 2 and not settings and not subject.match else None,
            )
    match = dict(subject.match)
    name = subject.name
    if name == DEFAULT_CLASS and match:
        key = next(key for key in ("port", "subnet", "dscp", "protocol") if key in match)
        name = f"{key}-{match[key]}".replace("/", "-").replace(":", "-").strip("-")
    fields: dict[str, Any] = {"priority": priorities[0]} if priorities else {}
    fields |= {"name": free_name(name, taken), "class": subject.name, "match": match or None, "objectives": objectives}
    return Intent.model_validate(fields | settings)


def _objective(claim: Claim) -> Objective:
    metric, op, value = claim.meaning, claim.op, claim.value
    if metric in lexicon.COMPLEMENTS:
        metric, op, value = lexicon.COMPLEMENTS[metric], roles.opposite(op), float(1 - Decimal(f"{value:.12g}"))
    return Objective.model_validate({"metric": metric, "stat": claim.stat, "op": op, "value": value})


def _assumptions(passage: Passage, draft: Draft, intents: list[Intent]) -> list[str]:
    notes = [*draft.assumptions]
    for claim in draft.claims:
        if claim.meaning in LATENCY_METRICS and claim.stat is None:
            notes.append(f"No statistic was given for {claim.meaning}, so it is {DEFAULT_STAT}.")
        if claim.meaning in lexicon.COMPLEMENTS:
            notes.append(f"{passage.quote(claim.at)} is held as {_objective(claim)}.")
        if claim.meaning in ("throughput", "request_rate") and passage.tokens[claim.at].unit == "number":
            notes.append(f"{passage.quote(claim.at)} is taken as a rate per second.")
    notes += [f"{passage.quote(at)} is taken as background, not as a target." for at in draft.context]
    if any(intent.traffic_class == DEFAULT_CLASS for intent in intents) and not passage.find(DEFAULT_CLASS):
        notes.append("No class was named, so this is about the class default.")
    if any(intent.when and "timezone" not in intent.model_fields_set for intent in intents):
        notes.append("Times are in UTC.")
    return list(dict.fromkeys(notes))
