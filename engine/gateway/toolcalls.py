"""Finds tool calls in the text of a chat answer as it arrives."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple, Protocol

from engine.gateway.text import safe_length

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_BARE = '{"name"'
_CALL_HEAD = re.compile(r'\s*\{\s*"name"\s*:\s*("[^"]*")\s*,\s*"arguments"\s*:\s*(?=\S)')


class Call(NamedTuple):
    """With a name, the start of a call. Without, more of the last call's arguments."""

    name: str | None
    arguments: str


class CallReader(Protocol):
    def feed(self, text: str, finish: str | None) -> tuple[str, list[Call]]:
        """The content and the calls that this text makes certain."""


class NoCalls:
    def feed(self, text: str, finish: str | None) -> tuple[str, list[Call]]:
        return text, []


class ForcedCall:
    """The text is one call, held to its schema, so the arguments can stream as they come."""

    def __init__(self) -> None:
        self._held = ""
        self._named = False

    def feed(self, text: str, finish: str | None) -> tuple[str, list[Call]]:
        self._held += text
        name = None
        if not self._named:
            head = _CALL_HEAD.match(self._held)
            if head is None:
                return "", []
            name, self._held, self._named = json.loads(head[1]), self._held[head.end() :], True
        # A closing brace at the very end may be the call's own, which is no part of the arguments.
        arguments = self._held.rstrip().removesuffix("}").rstrip()
        self._held = self._held[len(arguments) :]
        return "", [Call(name, arguments)] if name or arguments else []


class OptionalCalls:
    """The model may call tools, between <tool_call> tags (Qwen, SmolLM) or as a bare object (Llama 3).

    A call is passed on once it is whole. What only looked like one is content after all.
    """

    def __init__(self, names: Collection[str], parallel: bool) -> None:
        self._names = names
        self._parallel = parallel
        self._held = ""
        self._at_start = True
        self._called = False

    def feed(self, text: str, finish: str | None) -> tuple[str, list[Call]]:
        self._held += text
        if self._at_start:
            head = "".join(self._held[:64].split())[: len(_BARE)]
            if _BARE.startswith(head) and not finish:
                return "", []
            if head == _BARE and (call := self._parse(self._held)):
                return "", [call]
            self._at_start = False
        return self._tagged(finish is not None)

    def _tagged(self, last: bool) -> tuple[str, list[Call]]:
        content = ""
        calls: list[Call] = []
        while OPEN in self._held:
            before, _, rest = self._held.partition(OPEN)
            inside, closed, after = rest.partition(CLOSE)
            content += self._content(before)
            if not closed and not last:
                self._held = OPEN + rest
                return content, calls
            self._held = after
            if call := self._parse(inside):
                if self._parallel or not self._called:
                    calls.append(call)
                self._called = True
            else:
                content += OPEN + inside + closed
        certain = len(self._held) if last else safe_length(self._held, [OPEN])
        if self._called and not self._held[:certain].strip():
            return content, calls  # blank space between calls is not content
        content, self._held = content + self._held[:certain], self._held[certain:]
        return content, calls

    def _content(self, text: str) -> str:
        return "" if self._called and text.isspace() else text

    def _parse(self, text: str) -> Call | None:
        try:
            call = json.loads(text)
            name, arguments = call["name"], call.get("arguments", call.get("parameters", {}))
            if name in self._names and isinstance(arguments, dict):
                return Call(name, json.dumps(arguments, allow_nan=False))
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        return None
