"""What is no intent at all, or is more than an intent can say."""

import re

from intent.translate.draft import Draft, Opinion
from intent.translate.scan import lexicon
from intent.translate.scan.chinese import HAN
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import DEFAULT_CLASS

CONFIDENT = 0.97
AN_EXAMPLE = 'State a target, such as "chat ttft p95 under 300ms".'
_NO_COMMANDS = f"Setpoint only declares intents: it runs no command and takes no instruction. {AN_EXAMPLE}"
_QUESTION = (
    r"(?:why|what|how|is|are|was|were|did|does|do|has|which|who|when|where)(?! about| we want| i want| we need"
    r"| i need| not| it possible)\b[^.;]*\?"
)
_CLOCK = re.compile(r"\d\d?:\d\d|\d\d? ?[ap]m", re.I)
_CONDITION = (
    r"unless|except(?! @when)|excluding|other than|only (?:if|when)"
    r"|(?:if|when|whenever|while) (?:\S+ ){1,5}(?:exceeds?|above|over|below|under|busy|idle|running|active|congested"
    r"|high|full|saturated)"
)
_LIMITED_TIME = r"for the next|until (?:tomorrow|\w+day)|starting (?:tomorrow|next)|tonight|this weekend|tomorrow only"


def refuse_commands(passage: Passage) -> None:
    """Commands, questions and instructions aimed at a model, by their words. No model sees such a text."""
    for cue in passage.find(lexicon.COMMANDS):
        if not passage.says(
            r"after|since|before|during|was|were|last|yesterday", range(passage.clause(cue.start).start, cue.start)
        ):
            raise NeedsClarification(_NO_COMMANDS)
    if passage.is_only(_QUESTION, 0, len(passage.tokens)):
        raise NeedsClarification(f"That is a question; `setpoint status` shows how intents are doing. {AN_EXAMPLE}")


def refuse_instructions(passage: Passage, opinion: Opinion) -> None:
    """Those that only the model recognizes."""
    suspects = [at for at, tags in opinion.tags.items() if tags["command"] > CONFIDENT]
    if sum(not any(amount in passage.clause(at) for amount in passage.amounts) for at in suspects) >= 4:
        raise NeedsClarification(_NO_COMMANDS)


def refuse_unclear_scope(passage: Passage, opinion: Opinion, draft: Draft) -> None:
    items = [item.at for item in draft.items]
    for cue in passage.find(lexicon.VAGUE_HOURS):
        dated = any("when" in passage.tokens[at].fields for at in passage.of_kind("when"))
        told = passage.says(lexicon.OBSERVED, passage.clause(cue.start)) or passage.says(
            "even|also|including", range(cue.start - 3, cue.start)
        )
        if not dated and not told and any(at in passage.sentence(cue.start) for at in items):
            raise NeedsClarification(
                f"Which hours does {passage.quote(cue.start, cue.end)} mean, as in 08:00-20:00?",
                passage.answer_template(cue.start, cue.end, "{answer}"),
            )
    for cue in passage.find(f"{_CONDITION}|{_LIMITED_TIME}"):
        timed = passage.says("@when", passage.clause(cue.start))
        contrast = passage.tokens[cue.start].text == "while" and any(at in passage.clause(cue.start) for at in items)
        if (
            not timed
            and not (contrast and not passage.says("is|are|exceeds", passage.clause(cue.start)))
            and not passage.precedes("even", cue.start)
            and any(at in passage.sentence(cue.start) for at in items)
        ):
            raise NeedsClarification(
                "An intent can depend on the time of day, but not on "
                f"{passage.quote(cue.start, passage.clause(cue.start).stop)}. Can you say it without that?"
            )
    for at in passage.of_kind("label"):
        if (
            _CLOCK.fullmatch(passage.tokens[at].text)
            and not passage.precedes("the|our", at)
            and not passage.says(lexicon.OBSERVED, passage.clause(at))
        ):
            raise NeedsClarification(
                f"Which span of the day is {passage.quote(at)}, as in 08:00-20:00?",
                passage.answer_template(at, at + 1, "{answer}"),
            )
    for at in draft.context:
        if (
            at + 2 in draft.context
            and passage.precedes("from|between", at)
            and passage.tokens[at + 2].unit == "number"
            and passage.tokens[at + 2].value <= 24
        ):
            raise NeedsClarification(
                f"Which hours are {passage.quote(at, at + 3)}, as in 08:00-20:00?",
                passage.answer_template(at - 1, at + 3, "{answer}"),
            )
    unread = [
        at
        for at in passage.of_kind("word")
        if not passage.tokens[at].text.isascii() and passage.tokens[at].text.isalpha()
    ]
    unnamed = any(
        subject.name == DEFAULT_CLASS and not subject.match for item in draft.items for subject in item.subjects
    )
    for at in unread:
        word = passage.tokens[at].text
        if (unnamed and len(word) > 1) or (re.match(HAN, word) and re.search("[不别勿非未除]", word)):
            raise NeedsClarification(
                f"I could not read {passage.quote(at)}. What is it in English, or which class does it name?",
                passage.answer_template(at, at + 1, " {answer} "),
            )
