"""A sentence that reads correctly is changed in meaning. Its reading must follow, or become a question."""

import random
import re
from functools import cache
from pathlib import Path

import pytest

from intent.schedule import DAYS
from intent.translate.translator import translate
from setpoint.bench.translate import judge, read_cases

CASES = [
    case for case in read_cases(Path(__file__).with_name("requests.jsonl")) if case.intents and case.text.isascii()
]
SAMPLES = 24
OPPOSITES = {"under": "over", "below": "above", "at most": "at least", "less than": "more than", "<=": ">=", "<": ">"}
OPPOSITES |= {above: below for below, above in OPPOSITES.items()}
BOUND = re.compile(rf"(?:(?<!\w)(?:{'|'.join(sorted(OPPOSITES, key=len, reverse=True))}))(?= ?\$?\d(?!\d* days))")
RATE = re.compile(r"\d (?:rps|[MG]bps|GB|ms|tokens/s|concurrent requests|tokens (?:a|per) day)\b(?! per| each)")


def at_one_of(pattern, rewrite):
    def change(text, chance):
        found = list(re.finditer(pattern, text))
        match = found and chance.choice(found)
        return match and text[: match.start()] + rewrite(match[0]) + text[match.end() :]

    return change


def appended(*endings):
    def change(text, chance):
        return not re.search("(?i)week|day|time", text) and text.rstrip(".!? ") + chance.choice(endings)

    return change


def bounds(intents):
    return {
        (each.traffic_class, one.metric, one.stat, one.op, one.value) for each in intents for one in each.objectives
    }


def one_bound_is_turned(before, after):
    lost, gained = bounds(before) - bounds(after), bounds(after) - bounds(before)
    return lost and {(*each[:3], each[4]) for each in lost} == {(*each[:3], each[4]) for each in gained}


def is_turned_or_dropped(before, after):
    ranks = [
        {(each.traffic_class, each.priority) for each in side if each.priority != "normal"} for side in (before, after)
    ]
    return one_bound_is_turned(before, after) or (bounds(before) == bounds(after) and ranks[1] < ranks[0])


def skips_weekends(before, after):
    return bounds(before) == bounds(after) and any(each.days == DAYS[:5] for each in after)


def exempts_acme(before, after):
    return any(each.traffic_class == "default" for each in before) and after[-1].traffic_class == "acme2"


def binds_each_tenant(before, after):
    is_a_pace = any(metric == "tpot" for _, metric, *_ in bounds(after))
    return is_a_pace or (bounds(before) == bounds(after) and any(each.per == "tenant" for each in after))


CHANGES = {
    "not before a bound": (at_one_of(BOUND, "not {}".format), one_bound_is_turned),
    "not after a verb": (at_one_of(r"\b(?:must|should)\b(?! not| never)", "{} not".format), is_turned_or_dropped),
    "do not": (at_one_of(r"(?i)^(?:cap|limit|keep|give|throttle|reserve)\b", "Do not {}".format), is_turned_or_dropped),
    "the opposite bound": (at_one_of(BOUND, OPPOSITES.get), one_bound_is_turned),
    "except days": (appended(" except on weekends", ", but not on weekends", ", weekends excluded"), skips_weekends),
    "except a class": (appended(" except for acme2", ", but not for acme2"), exempts_acme),
    "a condition": (appended(" unless the GPUs are idle", " if the link is full", ", but only for long prompts"), None),
    "per user": (at_one_of(RATE, "{} per user".format), binds_each_tenant),
}


@cache
def reading(index):
    translation = translate(CASES[index].text, CASES[index].classes)
    return translation.intents if judge(CASES[index], translation, {}) == "exact" else None


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_meaning_changes_the_reading_to_match_or_gives_a_question(name):
    change, matches = CHANGES[name]
    chance = random.Random(name)
    changed = [(index, text) for index, case in enumerate(CASES) if (text := change(case.text, chance))]
    tried = [(index, text) for index, text in chance.sample(changed, min(SAMPLES, len(changed))) if reading(index)]
    misread = []
    for index, text in tried:
        after = translate(text, CASES[index].classes)
        if not after.question and not (matches and matches(reading(index), after.intents)):
            misread.append((text, after.read_back))
    assert len(tried) > SAMPLES / 2 and misread == []
