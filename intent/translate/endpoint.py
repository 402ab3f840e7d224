"""A reading by a large model, behind any OpenAI-compatible endpoint."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import httpx

from intent.translate import prompt, reader
from intent.translate.classes import class_name
from intent.translate.corrections import Correction
from intent.translate.directions import natural_op
from intent.translate.draft import Claim, Draft, Rank, Subject
from intent.translate.passage import Passage
from intent.translate.subjects import find_mentions, owners
from intent.translate.zeros import zero_claims
from intent.vocabulary import DEFAULT_CLASS, RANK

MAX_REPLY_BYTES = 1 << 20

Answer = dict[str, list[dict[str, str]]]


class EndpointError(Exception):
    """Says what went wrong, and never quotes the reply or the key."""


@dataclass(frozen=True)
class Endpoint:
    """`url` is the API's base, such as http://127.0.0.1:8000/v1. `timeout_s` bounds the whole call."""

    url: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    timeout_s: float = 30.0
    use_proxy: bool = True

    def read(self, passage: Passage, known: list[str], corrections: list[tuple[Passage, Correction]]) -> Draft:
        keys = prompt.choices(passage, known)
        request = {
            "model": self.model,
            "messages": prompt.messages(passage, corrections),
            "temperature": 0,
            "max_completion_tokens": 40 + 80 * len(keys),
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reading", "strict": True, "schema": prompt.schema(keys)},
            },
        }
        return _draft(passage, known, _answer(self.reply(request), keys))

    def reply(self, request: dict[str, Any]) -> bytes:
        # Only a coroutine can be given one deadline for the whole call; its own thread lets any caller wait for it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self._post(request)).result()

    async def _post(self, request: dict[str, Any]) -> bytes:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        body = b""
        try:
            base = self.url.rstrip("/") + ("/v1" if httpx.URL(self.url).path == "/" else "")
            async with (
                asyncio.timeout(self.timeout_s),
                httpx.AsyncClient(timeout=None, trust_env=self.use_proxy) as client,
                client.stream("POST", f"{base}/chat/completions", json=request, headers=headers) as response,
            ):
                if response.status_code != 200:
                    raise EndpointError(f"answered with HTTP {response.status_code}")
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise EndpointError("sent too long an answer")
        except TimeoutError:
            raise EndpointError(f"gave no answer within {self.timeout_s:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise EndpointError(f"could not be reached ({type(error).__name__})") from None
        return body


def _answer(reply: bytes, keys: dict[str, dict[str, list[str]]]) -> Answer:
    """Not every endpoint enforces the schema that it is given."""
    try:
        answer = json.loads(json.loads(reply)["choices"][0]["message"]["content"])
        valid = all(
            isinstance(answer[key], list)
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
