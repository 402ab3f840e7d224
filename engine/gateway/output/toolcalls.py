"""Finds tool calls in the text of a chat answer as it arrives."""

import json
import re
from collections.abc import Collection
from typing import Any

from engine.gateway.output.text import Delta, ToolCallDelta, safe_length

OPEN, CLOSE = "<tool_call>", "</tool_call>"


def call_head(name: str) -> str:
    """A pattern for a call up to its arguments, which both Python and llguidance read."""
    return rf'\{{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"{name}"\s*,\s*"(?:arguments|parameters)"\s*:'


_HEAD = re.compile(r"\s*" + call_head('([^"]*)') + r"\s*(?=\S)")
_THROUGH_CLOSE = re.compile(rf'((?:[^"]|"(?:\\.|[^"\\])*+")*?){CLOSE}')  # a tag in a JSON string closes nothing
_MAX_HEAD_CHARS = 512
_JSON = json.JSONDecoder()


class ForcedToolCallParser:
    """The text is one call, held to its schema, so the arguments can stream as they come."""

    def __init__(self) -> None:
        self._held = ""
        self._named = False

    def feed(self, text: str, last: bool) -> Delta:
        self._held += text
        name = None
        if not self._named:
            head = _HEAD.match(self._held)
            if head is None:
                return Delta()
            name, self._held, self._named = head[1], self._held[head.end() :], True
        # A closing brace at the very end may be the call's own, which is no part of the arguments.
        arguments = self._held.rstrip().removesuffix("}").rstrip()
        self._held = self._held[len(arguments) :]
        return Delta(calls=[ToolCallDelta(name, arguments)] if name or arguments else [])


class AutoToolCallParser:
    """The model may call tools: between <tool_call> tags (Qwen, SmolLM), or bare, as the whole answer (Llama, Mistral).

    A call is passed on once it is whole. What only looked like one is content after all. Under a grammar, a bare call
    counts only in the form that the grammar holds to its schema.
    """

    def __init__(self, names: Collection[str], parallel: bool, under_grammar: bool = False) -> None:
        self._names = names
        self._parallel = parallel
        self._under_grammar = under_grammar
        self._heads = [f'{{{kind}"name":"{name}"' for name in names for kind in ("", '"type":"function",')]
        self._held = ""
        self._at_start = True
        self._called = False

    def feed(self, text: str, last: bool) -> Delta:
        self._held += text
        if self._at_start:
            if self._may_be_bare():
                if not last:
                    return Delta()
                if calls := self._bare():
                    return Delta(calls=calls if self._parallel else calls[:1])
            self._at_start = False
        return self._tagged(last)

    def _may_be_bare(self) -> bool:
        start = "".join(self._held[:_MAX_HEAD_CHARS].split()).removeprefix("[")
        return any(head.startswith(start[: len(head)]) for head in self._heads)

    def _bare(self) -> list[ToolCallDelta]:
        """Empty unless the whole text is calls: in a list, or one after another."""
        rest, calls = self._held.strip().removeprefix("[").removesuffix("]").strip(), []
        while rest:
            if self._under_grammar and not _HEAD.match(rest):
                return []
            call, end = self._parse(rest)
            if call is None:
                return []
            calls.append(call)
            rest = rest[end:].lstrip(",; \n")
        return calls

    def _tagged(self, last: bool) -> Delta:
        content = ""
        calls: list[ToolCallDelta] = []
        while OPEN in self._held:
            before, _, rest = self._held.partition(OPEN)
            closed = _THROUGH_CLOSE.match(rest) if CLOSE in rest else None
            content += "" if self._called and before.isspace() else before
            if not closed and not last:
                self._held = OPEN + rest
                return Delta(content, calls)
            inside, written = (closed[1], closed[0]) if closed else (rest, rest)
            self._held = rest[len(written) :]
            call, end = self._parse(inside.strip())
            if call and end == len(inside.strip()):
                if self._parallel or not self._called:
                    calls.append(call)
                self._called = True
            else:
                content += OPEN + written
        certain = len(self._held) if last else safe_length(self._held, [OPEN])
        if self._called and not self._held[:certain].strip():
            return Delta(content, calls)  # blank space between calls is not content
        content, self._held = content + self._held[:certain], self._held[certain:]
        return Delta(content, calls)

    def _parse(self, text: str) -> tuple[ToolCallDelta | None, int]:
        """The call with which the text begins, and where it ends."""
        try:
            call, end = _JSON.raw_decode(text)
            name = call["name"]
            arguments: Any = call.get("arguments", call.get("parameters", {}))
            if name in self._names and isinstance(arguments, dict):
                return ToolCallDelta(name, json.dumps(arguments, allow_nan=False)), end
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        return None, 0
