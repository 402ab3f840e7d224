import asyncio
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from engine.worker.watchdog import STUCK_HEARTBEATS, Watchdog


@pytest.mark.parametrize(
    ("iteration_at", "ends"),
    [(lambda _: 7, [1]), (lambda _: None, []), (lambda heartbeat: heartbeat // (STUCK_HEARTBEATS - 1), [])],
    ids=["stuck", "idle", "slow"],
)
async def test_only_an_engine_that_never_leaves_one_step_is_ended(iteration_at, ends, monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", lambda *_: None)
    thread, ended = SimpleNamespace(), []
    watchdog = Watchdog(thread, MagicMock(), ended.append)
    for heartbeat in range(3 * STUCK_HEARTBEATS):
        thread.iteration = iteration_at(heartbeat)
        if not ended:
            watchdog.heartbeat()
    monkeypatch.undo()
    assert ended == ends


@pytest.mark.parametrize(("iteration", "trims"), [(None, 1), (7, 0)], ids=["idle", "busy"])
async def test_freed_memory_goes_back_to_the_system_only_while_no_step_could_wait_for_it(iteration, trims, monkeypatch):
    monkeypatch.setattr("engine.process.heap.trim", trim := MagicMock())
    Watchdog(SimpleNamespace(iteration=iteration), MagicMock(), MagicMock()).heartbeat()
    assert trim.call_count == trims
