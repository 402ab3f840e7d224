"""Which statistic goes with which time."""

from decimal import Decimal

from intent.translate.readers.meanings import Meaning
from intent.translate.scan import lexicon
from intent.translate.scan.numerals import digits
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification

_LISTED = r"(?:,|/|and|, and|or|nor)(?: the)?"


def stated_stats(passage: Passage, meanings: dict[int, list[Meaning]]) -> dict[int, str]:
    """By position. "95% of requests" is p95, and so is "at most 5% may be slower"."""
    stats = {at: passage.tokens[at].text for at in passage.of_kind("stat")}
    stats |= {cue.start: "p100" for cue in passage.find("worst case")}
    for at in (at for at, meaning in meanings.items() if meaning[0].name == "percentile"):
        percent = Decimal(repr(passage.tokens[at].value)) * 100
        stats[at] = f"p{digits(percent if percent >= 50 else 100 - percent)}"
    return dict(sorted(stats.items()))


def link_stats(passage: Passage, meanings: dict[int, list[Meaning]]) -> dict[int, list[list[str]]]:
    """For each time, and each of its meanings, the statistics that it bounds. Empty where the text gives none."""
    stats = stated_stats(passage, meanings)
    times = [at for at, meaning in meanings.items() if meaning[0].name in (*lexicon.TIMES, "latency")]
    free = list(stats)
    own: dict[int, list[int]] = {}
    for at in times:
        if at in own:
            continue
        taken = _beside(passage, at, times, meanings[at], free)
        run = passage.listed_with(at)
        if len(run) == len(taken) > 1:
            own |= {time: [stat] for time, stat in zip(run, taken, strict=True)}
        else:
            own |= dict.fromkeys(run if taken and taken[-1] < at else [at], taken)
        free = [stat for stat in free if stat not in taken]
    # A statistic beside a cost or a throughput is not about any time.
    free = [
        stat
        for stat in free
        if not any(at in passage.clause(stat) and at not in (*times, *stats) for at in passage.amounts)
    ]
    linked = {at: own[at] or _shared(passage, at, own, meanings, free) for at in times}
    for stat in free:
        if (
            times
            and stats[stat] != "mean"
            and not any(stat in each for each in linked.values())
            and not passage.says(lexicon.DISMISSES, passage.clause(stat))
        ):
            raise NeedsClarification(
                f"Which target goes with {passage.quote(stat)}?", passage.answer_template(stat, stat + 1, "{} {answer}")
            )
    return {at: _by_meaning([stats[stat] for stat in linked[at]], len(meanings[at])) for at in times}


def _beside(passage: Passage, at: int, times: list[int], meanings: list[Meaning], free: list[int]) -> list[int]:
    clause = passage.clause(at)
    first_phrase = min((meaning.cue.start for meaning in meanings if meaning.cue and not meaning.inherited), default=at)
    start = max([min(clause.start, passage.clause(first_phrase).start), *(time + 1 for time in times if time < at)])
    before = [stat for stat in free if start <= stat < at]
    if before:
        while listed := [stat for stat in free if stat < before[0] and passage.is_only(_LISTED, stat + 1, before[0])]:
            before.insert(0, listed[0])
        return before
    next_time = min((time for time in times if time > at), default=len(passage.tokens))
    last_phrase = max((meaning.cue.end for meaning in meanings if meaning.cue), default=at)
    after = [stat for stat in free if at < stat < min(max(clause.stop, last_phrase), next_time)]
    if after and next_time in clause and not passage.is_only(r"(?:\(|at|@|for|on)?", at + 1, after[0]):
        return []
    while (
        after
        and next_time not in passage.sentence(at)
        and after[-1] + 2 in free
        and passage.is_only(_LISTED, after[-1] + 1, after[-1] + 2)
    ):
        after.append(after[-1] + 2)
    return after if next_time not in clause else after[:1]


def _shared(
    passage: Passage, at: int, own: dict[int, list[int]], meanings: dict[int, list[Meaning]], free: list[int]
) -> list[int]:
    """For a time with no statistic of its own: one that stands apart, or that a neighbour states for both."""
    sentence = passage.sentence(at)
    earlier = [time for time in own if time < at and own[time]]
    later = [time for time in own if time > at and own[time] and time in sentence]
    if apart := [stat for stat in free if stat in sentence]:
        return [
            min(apart, key=lambda stat: (not passage.is_only(r"[,(](?: at| for| on)?", at + 1, stat), abs(stat - at)))
        ]
    if earlier and meanings[at][0].inherited:
        return own[earlier[-1]]
    if free:
        return [min(free, key=lambda stat: abs(stat - at))]
    if earlier and earlier[-1] in sentence:
        phrase = meanings[earlier[-1]][0].cue
        if phrase and own[earlier[-1]][0] < phrase.start:
            return own[earlier[-1]]
    trails = later and own[later[0]][0] > later[0] and passage.precedes("at|for|on|both|all", own[later[0]][0])
    return own[later[0]] if trails else []


def _by_meaning(stats: list[str], meanings: int) -> list[list[str]]:
    return [[stat] for stat in stats] if len(stats) == meanings else [stats] * meanings
