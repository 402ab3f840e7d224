"""A reading by a large model, behind any OpenAI-compatible endpoint."""

import json
from dataclasses import replace

from intent.llm.client import Endpoint
from intent.llm.replies import EndpointError
from intent.translate.draft import Claim, Draft, Rank, Subject
from intent.translate.readers import prompt, reader
from intent.translate.readers.classes import class_name
from intent.translate.readers.corrections import Correction
from intent.translate.readers.subjects import find_mentions, owners
from intent.translate.readers.zero_targets import zero_claims
from intent.translate.scan.lexicon import natural_op
from intent.translate.scan.passage import Passage
from intent.vocabulary import DEFAULT_CLASS, RANK

Answer = dict[str, list[dict[str, str]]]


def read_by_endpoint(
    endpoint: Endpoint, passage: Passage, known: list[str], corrections: list[tuple[Passage, Correction]]
) -> Draft:
    keys = prompt.choices(passage, known)
    reply = endpoint.ask(prompt.messages(passage, corrections), prompt.schema(keys))
    return _draft(passage, known, _answer(reply, keys))


def _answer(reply: str, keys: dict[str, dict[str, list[str]]]) -> Answer:
    """Not every endpoint enforces the schema that it is given."""
    try:
        answer = json.loads(reply)
        valid = all(
            isinstance(answer[key], list)
            and len(answer[key]) <= prompt.MAX_ENTRIES
            and all(entry[name] in words for entry in answer[key] for name, words in fields.items())
            for key, fields in keys.items()
        )
    except (ValueError, LookupError, TypeError, RecursionError):
        valid = False
    if not valid:
        raise EndpointError("did not answer under the schema")
    return {key: [{name: entry[name] for name in fields} for entry in answer[key]] for key, fields in keys.items()}


def _draft(passage: Passage, known: list[str], answer: Answer) -> Draft:
    named = {entry["class"] for entries in answer.values() for entry in entries}
    words = {at: class_name(passage.tokens[at].text, known) for at in passage.of_kind("word")}
    items = sorted({*passage.amounts, *(cue.start for cue in (*passage.priorities, *passage.zeros))})
    mentions = find_mentions(passage, {at: name for at, name in words.items() if name in named}, items)

    def subject(name: str, at: int) -> tuple[Subject]:
        """Code attaches ports and subnets: the class's nearest mention has them."""
        found = [(abs(each.start - at), one) for each in mentions for one in each.subjects if one.name == name]
        return (min(found)[1] if found else Subject(DEFAULT_CLASS),)

    draft = Draft([], [], [])
    percentiles = reader.percentiles(passage)
    for number, at in enumerate(passage.amounts, 1):
        entries = [] if at in percentiles else answer[f"n{number}"]
        draft.context += [at] if not entries and at not in percentiles else []
        for entry in entries:
            meaning = reader.settled(passage, at, entry["metric"])
            op = natural_op(meaning) or ("<=" if entry.get("op") == "<=" else ">=")
            stat = None if entry.get("stat", "none") == "none" else entry["stat"]
            draft.claims.append(
                Claim(at, meaning, op, reader.value_of(passage, at, meaning), stat, subject(entry["class"], at))
            )
    for zero in zero_claims(passage, draft.claims):
        draft.claims.append(replace(zero, subjects=owners(passage, mentions, sorted({*items, zero.at}), zero.at)))
    for entry in answer.get("priorities", []):
        at = next((cue.start for cue in passage.priorities if cue.name == entry["priority"]), 0)
        draft.ranks += [
            Rank(at, priority, subject(entry["class"], at)) for priority in RANK if priority == entry["priority"]
        ]
    return draft
