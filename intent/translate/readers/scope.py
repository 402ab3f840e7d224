"""When, where and for whom each target holds: its schedule, window and link, and whether it binds each tenant."""

from collections.abc import Sequence

from intent.schedule import DAYS
from intent.translate.draft import Claim, Draft, Item
from intent.translate.readers import reach
from intent.translate.readers.schedules import ScheduleSpan, WeeklyHours, find_schedules, without
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Cue, Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import ADMISSION_METRICS, BUDGET_METRICS


def assign(passage: Passage, draft: Draft) -> None:
    periods, places = _periods(passage, draft), [item.at for item in draft.items]
    models = [cue for cue in passage.find(lexicon.MODEL) if not passage.is_in_a_remark(cue.start, places)]
    for item, own in zip(draft.items, periods, strict=True):
        fields = _per_tenant(passage, draft, item)
        if named := _reaching(passage, models, draft.items, item):
            fields["model"] = passage.tokens[named.end - 1 - passage.precedes("model", named.end)].text
            draft.use(named.start, named.end)
        for key in ("window", "link", *["timezone"] * bool(own or item.meaning in BUDGET_METRICS)):
            marks = [Cue(each.fields[key], at, at + 1) for at, each in enumerate(passage.tokens) if key in each.fields]
            marks = [each for each in marks if not passage.is_in_a_remark(each.start, places)]
            mark = marks[0] if key == "timezone" and len(marks) == 1 else _reaching(passage, marks, draft.items, item)
            if mark and (key != "window" or _is_judged_over(passage, mark, draft, item)):
                fields[key] = mark.name
                draft.use(mark.start, mark.end)
        item.scopes = [fields | _as_fields(period) for period in own or [WeeklyHours()]]


def _as_fields(period: WeeklyHours) -> dict[str, str]:
    fields = {"when": period.when, "days": "" if period.days == DAYS else ",".join(period.days)}
    return {key: value for key, value in fields.items() if value}


def _is_judged_over(passage: Passage, window: Cue, draft: Draft, item: Item) -> bool:
    """A window after a target is that target's alone, and a cap is enforced at every moment."""
    own = reach.beside(passage, window, [claim.at for claim in draft.claims])
    return item.meaning not in lexicon.QUOTAS and (not own or item.at in own or window.start < own[0])


def _reaching(passage: Passage, marks: Sequence[reach.M], items: list[Item], item: Item) -> reach.M | None:
    positions = [each.at for each in items]
    if own := reach.own_marks(passage, marks, positions, item.at):
        return own[0]
    for mark in reach.other_marks(passage, marks, positions, item.at):
        own_items, sentence = reach.beside(passage, mark, positions), passage.sentence(mark.start)
        nearest = [each for each in items if each.at in own_items or (each.at < mark.start) == (item.at < mark.start)]
        other = nearest[-1] if item.at < mark.start else nearest[0]
        is_alike = other.subjects == item.subjects and not _are_rivals(other, item)
        if mark.start not in passage.sentence(item.at):  # only a heading or an afterthought crosses sentences
            reaches = not any(at in sentence for at in positions) and (mark.start < item.at or is_alike)
        elif mark.start < item.at:
            opens = mark.start - sentence.start < 4 and not any(sentence.start <= at < mark.start for at in positions)
            reaches = other is item or is_alike or (opens and not _are_rivals(other, item))
        else:  # "cap backup at 1 Gbps and rsync at 2 Gbps from 9 to 5"
            is_parallel = other.meaning == item.meaning and other.subjects != item.subjects
            is_set_apart = passage.says(",|but|while|whereas", range(item.at, other.at))
            reaches = other is item or is_alike or (is_parallel and not (own_items and is_set_apart))
        if reaches or passage.precedes("both|all", mark.start):
            return mark
    return None


def _are_rivals(one: Item, other: Item) -> bool:
    """Two values for one thing, which can only hold at different times or for different tenants."""
    bounds = {(each.op, each.stat) for each in (one, other) if isinstance(each, Claim)}
    is_alike = (one.meaning, one.subjects) == (other.meaning, other.subjects) and len(bounds) < 2
    return one is not other and is_alike and one.meaning != "otherwise"


def _periods(passage: Passage, draft: Draft) -> list[list[WeeklyHours]]:
    """For each item. "5 rps, but 20 on weekends" gives the first the rest of the week."""
    items = draft.items
    marks = _for_pauses(passage, find_schedules(passage, [item.at for item in items]), items)
    found: list[list[WeeklyHours]] = []
    for item in items:
        mark = _reaching(passage, marks, items, item)
        if mark is None and item.meaning == "otherwise":
            mark = next((each for each in reversed(marks) if each.start < item.at), None)
        is_always = passage.says(lexicon.ALWAYS, passage.clause(item.at))
        if mark is None or (is_always and not mark.is_exception and item.at not in reach.clauses_of(passage, mark)):
            found.append([])
            continue
        draft.use(mark.start, mark.end)
        # In "5 rps, except on weekends when it gets 20", the exception is the other item's.
        turned = mark.is_exception and any(each.at < mark.start < item.at and _are_rivals(each, item) for each in items)
        found.append(without([WeeklyHours()], mark.periods) if turned else mark.periods)
    stated = list(zip(items, found, strict=True))
    for index, item in enumerate(items):
        clause = passage.clause(item.at)
        rest = [cue for cue in passage.find(lexicon.OTHERWISE) if clause.start - 1 <= cue.start < clause.stop]
        others = [(each, own) for each, own in stated if own and _are_rivals(each, item)]
        others = others or [(each, own) for each, own in stated if own and rest and each.at < item.at][-1:]
        if others and item.meaning != "otherwise" and not found[index]:
            is_explicit = passage.says(f"{lexicon.EXCEPT}|{lexicon.VAGUE_HOURS}", passage.sentence(item.at))
            if rest or is_explicit or not all(_is_stricter(each, item) for each, _ in others):
                found[index] = without([WeeklyHours()], [period for _, own in others for period in own])
        if found[index] and rest:
            draft.use(rest[0].start, rest[0].end)
    return found


def _is_stricter(one: Item, other: Item) -> bool:
    return isinstance(one, Claim) and isinstance(other, Claim) and (one.value < other.value) == (one.op == "<=")


def _for_pauses(passage: Passage, marks: list[ScheduleSpan], items: list[Item]) -> list[ScheduleSpan]:
    """ "Must not run from 9 to 5" names the hours outside the intent's schedule."""
    for item in items:
        pauses = item.meaning == "otherwise" and passage.follows(lexicon.PAUSES, item.at - 1)
        pauses &= not passage.says(lexicon.OTHERWISE, passage.clause(item.at))
        if pauses and (mark := _reaching(passage, marks, items, item)) and mark.start != item.at:
            marks[marks.index(mark)] = mark._replace(periods=without([WeeklyHours()], mark.periods), is_exception=False)
    return marks


def _per_tenant(passage: Passage, draft: Draft, item: Item) -> dict[str, str]:
    marks = passage.cues({"tenant": lexicon.PER_TENANT, "class": lexicon.IN_TOTAL})
    marks = [each for each in marks if not passage.is_in_a_remark(each.start, [item.at])]
    for each in marks[1:]:  # "overall, not per user"
        if (start := passage.start_of(r"(?:not|rather than)(?: \w+){0,3}", each.start)) is not None:
            marks.remove(each)
            draft.use(start, each.end)
    mark = _reaching(passage, marks, draft.items, item)
    if not mark and passage.says("somename users", passage.clause(item.at)):  # "free users 1M each, pro users 5M"
        mark = next((each for each in marks if passage.sentence(item.at).start <= each.start < item.at), None)
    if not mark or not isinstance(item, Claim) or item.op != "<=" or item.meaning not in ADMISSION_METRICS:
        return {}
    draft.use(mark.start, mark.end)
    if mark.name == "class" and len(item.subjects) > 1:
        raise NeedsClarification("Classes cannot share one cap. What is the cap of each?")
    return {"per": "tenant"} if mark.name == "tenant" else {}
