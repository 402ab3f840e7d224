"""A reader that asks a large model, behind any OpenAI-compatible endpoint."""

import json
from dataclasses import dataclass

from intent.llm.client import Endpoint
from intent.llm.replies import EndpointError
from intent.translate.draft import Claim, Draft, Opinion, Subject
from intent.translate.readers import prompt
from intent.translate.readers.classes import class_name
from intent.translate.readers.corrections import Correction
from intent.translate.readers.meanings import Meanings, settled
from intent.translate.readers.reader import completed
from intent.translate.readers.statistics import stated_stats
from intent.translate.readers.subjects import EVERYONE, find_mentions
from intent.translate.scan.lexicon import natural_op
from intent.translate.scan.passage import Passage


@dataclass
class EndpointReader:
    endpoint: Endpoint
    known: list[str]
    corrections: list[tuple[Passage, Correction]]

    def read(self, passage: Passage, opinion: Opinion) -> Draft:
        answer = self._ask(passage) if passage.amounts else {}
        named = {entry["class"] for entries in answer.values() for entry in entries}
        words = {at: class_name(passage.tokens[at].text, self.known) for at in passage.of_kind("word")}
        classes = passage.classes | {at: name for at, name in words.items() if name in named - {EVERYONE.name}}
        mentions = find_mentions(passage, classes, passage.amounts)

        def subject(name: str, at: int) -> Subject:
            """Code attaches ports and subnets: the class's nearest mention has them."""
            found = [(abs(each.start - at), one) for each in mentions for one in each.subjects if one.name == name]
            return min(found)[1] if found else EVERYONE

        draft, percentiles = Draft(), Meanings(passage, opinion).percentiles
        for at, entries in zip(passage.amounts, answer.values(), strict=True):
            draft.context += [at] if not entries and at not in percentiles else []
            for entry in entries if at not in percentiles else ():
                meaning, value = settled(passage, at, entry["metric"])
                op = natural_op(meaning) or ("<=" if entry.get("op") == "<=" else ">=")
                stat = None if entry.get("stat", "none") == "none" else entry["stat"]
                draft.claims.append(Claim(at, meaning, op, value, stat, subjects=(subject(entry["class"], at),)))
        taken = {claim.stat for claim in draft.claims}
        draft.used.update(at for at, stat in stated_stats(passage, percentiles).items() if stat in taken)
        return completed(passage.annotated(classes, passage.remarks), draft)

    def _ask(self, passage: Passage) -> dict[str, list[dict[str, str]]]:
        """Not every endpoint enforces the schema that it is given."""
        keys = prompt.choices(passage, self.known)
        reply = self.endpoint.ask(prompt.messages(passage, self.corrections), prompt.schema(keys))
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
