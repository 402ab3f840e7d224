"""A draft to intents: schedules find their targets, complements become metrics, and defaults are stated."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

from intent import conflicts
from intent.objective import Objective
from intent.schema import Intent
from intent.translate import lexicon, roles
from intent.translate.draft import Claim, Draft, Rank, Subject
from intent.translate.passage import Passage
from intent.translate.tokens import Doubt
from intent.vocabulary import DEFAULT_CLASS, DEFAULT_STAT, LATENCY_METRICS

Item = Claim | Rank


def assemble(passage: Passage, draft: Draft) -> tuple[list[Intent], list[str]]:
    """One intent for each subject and schedule, and the assumptions made on the way."""
    items = sorted(draft.items, key=lambda item: item.at)
    groups: dict[tuple[Subject, tuple[tuple[str, str], ...]], list[Item]] = defaultdict(list)
    for item in items:
        for subject in item.subjects:
            groups[subject, tuple(sorted(_settings(passage, items, item).items()))].append(item)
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
        raise Doubt(f"Should {subject.name} be {' or '.join(priorities)}? Say it again with one of them.")
    bounds: dict[tuple[str, str | None, str], Objective] = {}
    for objective in objectives:
        if (other := bounds.setdefault((objective.metric, objective.stat, objective.op), objective)) != objective:
            raise Doubt(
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


def _settings(passage: Passage, items: list[Item], item: Item) -> dict[str, str]:
    """The schedule, and the like, that reaches one target or priority."""
    settings: dict[str, str] = {}
    always = {cue.start: "" for cue in passage.find(lexicon.ALWAYS)}
    for key in ("when", "days", "timezone", "window", "optimize", "link"):
        marks = {
            at: token.fields[key]
            for at, token in enumerate(passage.tokens)
            if key in token.fields and not _is_history(passage, at, items)
        }
        # "always" is a schedule of its own only beside another target than the hours are.
        apart = {at: "" for at in always if not any(mark in passage.clause(at) for mark in marks) and len(items) > 1}
        marks |= apart if marks and key in ("when", "days") else {}
        reaching = [
            at for at in sorted(marks) if key == "timezone" or item in _reach(passage, items, at, sorted(marks))
        ]
        if reaching and (
            value := marks[min(reaching, key=lambda at: (at not in passage.clause(item.at), abs(at - item.at)))]
        ):
            if (
                key == "when"
                and len(
                    {
                        marks[at]
                        for at in reaching
                        if not any(other.at in range(min(reaching), max(reaching)) for other in items)
                    }
                )
                > 1
            ):
                raise Doubt("An intent has one span of the day. Can you state each span with its own target?")
            settings[key] = ",".join(marks[at] for at in reaching) if key == "days" else value
    if not settings.keys() & {"when", "days"}:
        settings.pop("timezone", None)
    return settings


def _is_history(passage: Passage, at: int, items: list[Item]) -> bool:
    clause = passage.clause(at)
    return passage.says(lexicon.OBSERVED, clause) and not any(item.at in clause for item in items)


def _reach(passage: Passage, items: list[Item], at: int, marks: list[int]) -> list[Item]:
    sentence = passage.sentence(at)
    near = [item for item in items if item.at in sentence]
    if not near:  # a heading, or an afterthought
        earlier = [item for item in items if item.at < at]
        stop = min((mark for mark in marks if mark > at), default=len(passage.tokens))
        return [item for item in earlier if item.subjects == earlier[-1].subjects] or [
            item for item in items if item.at < stop
        ]
    rivals = [mark for mark in marks if mark in sentence]
    if rivals[0] < near[0].at:  # each leads what it is about
        stop = min((mark for mark in rivals if mark > at), default=sentence.stop)
        led = [item for item in near if at < item.at < stop]
        if passage.says(":", range(at, near[0].at)) and len(marks) == 1 and at - sentence.start < 3:
            return items
        opens = (
            passage.is_only(
                r"(?:only |on |during |from |between |at |in |every |@when |\( |[a-z]+ (?=\())*", sentence.start, at
            )
            or at - sentence.start < 2
        )
        reached = led if opens else [item for item in led if item.subjects == led[0].subjects]
        return reached or [item for item in near if item.at in passage.clause(at)]
    start = max((mark for mark in rivals if mark < at), default=-1)
    trailed = [item for item in near if start < item.at < at]
    ahead = [item for item in near if item.at > at and item.at in passage.clause(at)]
    opens_clause = at - passage.clause(at).start < 3 and not any(item.at in passage.clause(at) for item in trailed)
    later = [item for item in near if item.at > at]
    if (
        ahead or (opens_clause and later and passage.precedes("and|but|and from|and during|but during", at))
    ) and not any(item.at in passage.clause(at) for item in trailed):
        return [item for item in later if item.subjects == later[0].subjects]
    if not trailed or passage.says("both|all|everything", passage.clause(at)):
        return trailed
    own = [item for item in trailed if item.subjects == trailed[-1].subjects]
    set_apart = len(own) == len(trailed) or passage.says(
        r",|but|while|only|whereas", range(trailed[-len(own) - 1].at, at + 2)
    )
    # "cap backup at 1 Gbps and rsync at 2 Gbps from 9am to 5pm": a short last clause shares its hours.
    shared = passage.clause(at).start > trailed[-1].at or len(passage.clause(at)) <= 6
    return trailed if shared and not set_apart else own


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
