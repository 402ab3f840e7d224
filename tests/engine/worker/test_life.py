import asyncio
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from engine.worker.life import STUCK_BEATS, Life


@pytest.mark.parametrize(
    ("turn_at", "ends"),
    [(lambda _: 7, [1]), (lambda _: None, []), (lambda beat: beat // (STUCK_BEATS - 1), [])],
    ids=["stuck", "idle", "slow"],
)
async def test_only_an_engine_that_never_leaves_one_step_is_ended(turn_at, ends, monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", lambda *_: None)
    runner, ended = SimpleNamespace(), []
    life = Life(runner, MagicMock(), ended.append)
    for beat in range(3 * STUCK_BEATS):
        runner.turn = turn_at(beat)
        if not ended:
            life.beat()
    monkeypatch.undo()
    assert ended == ends


@pytest.mark.parametrize(("turn", "trims"), [(None, 1), (7, 0)], ids=["idle", "busy"])
async def test_freed_memory_goes_back_to_the_system_only_while_no_step_could_wait_for_it(turn, trims, monkeypatch):
    monkeypatch.setattr("engine.process.heap.trim", trim := MagicMock())
    Life(SimpleNamespace(turn=turn), MagicMock(), MagicMock()).beat()
    assert trim.call_count == trims
