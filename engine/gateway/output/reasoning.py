"""Keeps a model's thinking, between <think> tags at the start of its answer, apart from what follows."""

from typing import Literal

from engine.gateway.output.text import Delta, OutputParser, safe_length

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ReasoningPlacement = Literal["apart", "in_content", "never"]


class ReasoningParser:
    """Only what follows the thinking reaches the next parser, so a call that the model merely considers is none."""

    def __init__(self, answer: OutputParser, begun: bool, placement: ReasoningPlacement) -> None:
        self._answer = answer
        self._placement = placement
        self._state: Literal["start", "thinking", "gap", "answer"] = "thinking" if begun else "start"
        self._held = ""
        self._has_reasoning = False

    def feed(self, text: str, last: bool) -> Delta:
        self._held = fed = self._held + text
        if self._state == "start":
            self._read_start(last)
        reasoning = self._read_reasoning(last) if self._state == "thinking" else ""
        if self._state == "gap":
            self._held = self._held.lstrip("\n")
            self._state = "answer" if self._held else "gap"
        as_written, delta = fed[: len(fed) - len(self._held)], Delta()
        if self._state == "answer":
            delta, self._held = self._answer.feed(self._held, last), ""
        if self._placement == "in_content":
            return delta._replace(content=as_written + delta.content)
        return delta._replace(reasoning=reasoning) if self._placement == "apart" else delta

    def _read_start(self, last: bool) -> None:
        head = self._held.lstrip()
        if head.startswith(THINK_OPEN):
            self._state, self._held = "thinking", head.removeprefix(THINK_OPEN)
        elif last or not THINK_OPEN.startswith(head):
            self._state = "answer"

    def _read_reasoning(self, last: bool) -> str:
        """Without the line breaks around it, which templates add again."""
        if not self._has_reasoning:
            self._held = self._held.lstrip("\n")
        reasoning, closed, after = self._held.partition(THINK_CLOSE)
        if closed or last:
            self._state, self._held = "gap", after
            return reasoning.rstrip("\n")
        reasoning = reasoning[: safe_length(reasoning, [THINK_CLOSE])].rstrip("\n")
        self._held = self._held[len(reasoning) :]
        self._has_reasoning |= bool(reasoning)
        return reasoning
