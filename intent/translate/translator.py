"""Plain language to intents, or to one question."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from intent.errors import InputError, quoted
from intent.schema import MAX_TEXT, Intent
from intent.translate import critic, reader
from intent.translate.assembly import assemble
from intent.translate.draft import Opinion
from intent.translate.passage import Passage
from intent.translate.read_back import read_back
from intent.translate.tokens import Doubt
from intent.vocabulary import DEFAULT_CLASS


@dataclass(frozen=True)
class Translation:
    """Either intents to store and names to delete, or a question."""

    intents: list[Intent] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    question: str | None = None
    removed: list[str] = field(default_factory=list)

    @property
    def read_back(self) -> str:
        return read_back(self.intents, self.removed)

    def as_json(self) -> dict[str, Any]:
        if self.question:
            return {"question": self.question}
        removed = {"removed": self.removed} if self.removed else {}
        return {"intents": [intent.canonical() for intent in self.intents], "assumptions": self.assumptions, **removed}


def translate(text: str, classes: Sequence[str] = (), existing: Sequence[Intent] = ()) -> Translation:
    if len(text) > MAX_TEXT:
        raise InputError(f"the text is longer than {MAX_TEXT} characters; split it")
    known = [name.lower() for name in (*classes, *(intent.traffic_class for intent in existing))]
    try:
        passage, opinion = Passage(text, known), Opinion()
        critic.screen(passage, opinion)
        draft = reader.read(passage, opinion, known)
        critic.review(passage, opinion, draft)
        return Translation(*assemble(passage, draft))
    except Doubt as doubt:
        return Translation(question=doubt.question)


def resolve(intent: Intent, classes: Sequence[str] = ()) -> Intent:
    """A `text` intent with its reading filled in. Its name, and every field that it states itself, stay."""
    if intent.text is None or intent.translated:
        return intent
    translation = translate(intent.text, [intent.traffic_class, *classes])
    about = f"the text of intent {quoted(intent.name)}"
    if translation.question:
        raise InputError(f"{about} is not clear: {translation.question}")
    if len(translation.intents) != 1:
        raise InputError(f"{about} holds several classes or schedules; give each an intent of its own")
    reading = translation.intents[0]
    stated = intent.model_dump(exclude_defaults=True, exclude={"traffic_class"})
    named = reading.traffic_class not in (DEFAULT_CLASS, intent.traffic_class)
    if named and ("traffic_class" in intent.model_fields_set or intent.traffic_class != intent.name):
        raise InputError(
            f"{about} is about {reading.traffic_class}, but its class is {intent.traffic_class}; change one"
        )
    own = {(each.metric, each.stat, each.op) for each in intent.objectives}
    objectives = [
        *intent.objectives,
        *(each for each in reading.objectives if (each.metric, each.stat, each.op) not in own),
    ]
    traffic_class = reading.traffic_class if named else intent.traffic_class
    return Intent.model_validate(
        reading.model_dump() | stated | {"traffic_class": traffic_class, "objectives": objectives, "translated": True}
    )
