"""Keeps a model's thinking, between <think> tags at the start of its answer, apart from what follows."""

from typing import Literal

from engine.gateway.output.text import Delta, Reader, safe_length

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
Shown = Literal["apart", "in_content", "never"]


class ThinkingReader:
    """Only what follows the thinking reaches the next reader, so a call that the model merely considers is none."""

    def __init__(self, answer: Reader, begun: bool, shown: Shown) -> None:
        self._answer = answer
        self._shown = shown
        self._state: Literal["start", "thinking", "gap", "answer"] = "thinking" if begun else "start"
        self._held = ""
        self._has_thought = False

    def feed(self, text: str, last: bool) -> Delta:
        self._held = fed = self._held + text
        if self._state == "start":
            self._read_start(last)
        thought = self._read_thought(last) if self._state == "thinking" else ""
        if self._state == "gap":
            self._held = self._held.lstrip("\n")
            self._state = "answer" if self._held else "gap"
        as_written, delta = fed[: len(fed) - len(self._held)], Delta()
        if self._state == "answer":
            delta, self._held = self._answer.feed(self._held, last), ""
        if self._shown == "in_content":
            return delta._replace(content=as_written + delta.content)
        return delta._replace(reasoning=thought) if self._shown == "apart" else delta

    def _read_start(self, last: bool) -> None:
        head = self._held.lstrip()
        if head.startswith(THINK_OPEN):
            self._state, self._held = "thinking", head.removeprefix(THINK_OPEN)
        elif last or not THINK_OPEN.startswith(head):
            self._state = "answer"

    def _read_thought(self, last: bool) -> str:
        """Without the line breaks around it, which templates add again."""
        if not self._has_thought:
            self._held = self._held.lstrip("\n")
        thought, closed, after = self._held.partition(THINK_CLOSE)
        if closed or last:
            self._state, self._held = "gap", after
            return thought.rstrip("\n")
        thought = thought[: safe_length(thought, [THINK_CLOSE])].rstrip("\n")
        self._held = self._held[len(thought) :]
        self._has_thought |= bool(thought)
        return thought
