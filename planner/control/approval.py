"""In advise mode a plan waits in a LangGraph interrupt, whose checkpoint outlasts a restart."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from langsmith import tracing_context

from planner.model.plan import Plan

_THREAD = "pending"  # one change is in flight at a time
log = logging.getLogger(__name__)


class _Waiting(TypedDict):
    plan: dict[str, Any]


class Approvals:
    """The stored plan is the truth. A checkpoint that is lost, or that a full disk has no room for, is made anew."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._open(":memory:")
        if path:
            with self._in_memory_on_failure(lambda: None):
                path.touch(0o600)
                self._open(path)

    def ask(self, plan: Plan) -> None:
        """Does nothing if that plan is waiting already."""
        with self._in_memory_on_failure(lambda: self.ask(plan)):
            state = self._graph.get_state(_config())
            if not (state.interrupts and state.values["plan"]["created_at"] == _plain(plan)["created_at"]):
                self._saver.delete_thread(_THREAD)
                self._graph.invoke({"plan": _plain(plan)}, _config(), durability="sync")

    def answer(self, plan: Plan) -> Plan:
        """Resume with an operator's approval, and return the plan as it was put to them."""
        self.ask(plan)
        approved = plan
        with self._in_memory_on_failure(lambda: None):
            approved = Plan.model_validate(self._graph.invoke(Command(resume=True), _config())["plan"])
        self.withdraw()
        return approved

    def withdraw(self) -> None:
        with self._in_memory_on_failure(lambda: None):
            self._saver.delete_thread(_THREAD)

    def close(self) -> None:
        self._saver.conn.close()

    def _open(self, path: Path | str) -> None:
        strict = JsonPlusSerializer(pickle_fallback=False, allowed_msgpack_modules=None)
        self._saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False), serde=strict)
        self._graph = _graph().compile(checkpointer=self._saver)

    @contextmanager
    def _in_memory_on_failure(self, again: Callable[[], None]) -> Iterator[None]:
        try:
            with tracing_context(enabled=False):
                yield
        except (sqlite3.Error, OSError) as error:
            log.warning("checkpoints are kept in memory until the next start: %s", error)
            self.close()
            if self._path:
                for suffix in ("", "-wal", "-shm"):
                    with suppress(OSError):
                        Path(f"{self._path}{suffix}").unlink()
            self._open(":memory:")
            again()


def _plain(plan: Plan) -> dict[str, Any]:
    return plan.model_dump(mode="json")


def _config() -> Any:
    return {"configurable": {"thread_id": _THREAD}, "recursion_limit": 5}


def _await_operator(waiting: _Waiting) -> _Waiting:
    interrupt(waiting["plan"]["id"])
    return waiting


@cache
def _graph() -> Any:
    graph: Any = StateGraph(_Waiting)
    return graph.add_node("await_operator", _await_operator).add_edge(START, "await_operator")
