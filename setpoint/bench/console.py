"""How soon the console draws the answer to a key, with hundreds of intents that all change every second."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from typing import Annotated, Any

import typer
from textual import events

from intent.files.documents import MAX_INTENTS
from intent.status import Point, Series, Status
from setpoint.bench.support.servers import setpoint_server
from setpoint.client.rest import Client
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure, print_json, say, table
from setpoint.traffic.geometry import spread
from tui.app import Console

SIZE = (120, 40)
TIMEOUT_S = 120.0
WATCHED_S = 5.0
MEAN_PAUSE_S = 0.15
MISSED_SHARE = 0.1
# The keys that lead there, and those that are then timed, over and over.
TASKS = {
    "move in the live view": (["1", "j"], ["j", "k"]),
    "move in the intents view": (["2"], ["j", "k"]),
    "type an intent": (["1", "i"], [*"chat"]),
    "type a filter": (["escape", "2", "slash"], ["1", "2", "backspace", "backspace"]),
    "type a command": (["escape", "colon"], ["c", "1", "backspace", "backspace"]),
    "change the view": (["escape"], [*"345612"]),
}
_INTENT = (
    "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {{name: class-{:03}}}\n"
    "spec: {{objectives: [ttft p95 <= 800ms, itl p99 <= 150ms]}}\n"
)


class ChangingClient(Client):
    """Adds random measurements to the idle server's answers, so that every row and plot changes at every poll."""

    _random = random.Random(0)

    def status(self) -> Status:
        status = super().status()
        for intent in status.intents:
            missed = self._random.random() < MISSED_SHARE
            intent.state = "violated" if missed else "met"
            for each in intent.objectives:
                each.observed = each.value * (self._random.random() + missed)
                each.state, each.error_budget = intent.state, self._random.random() - missed
        return status

    def series(self, seconds: int = 120, intents: Sequence[str] = ()) -> list[Series]:
        found, now = super().series(seconds, intents), datetime.now(UTC)
        for each in found:
            values = {age_s: each.value * self._random.uniform(0.7, 1) for age_s in range(seconds, 0, -1)}
            each.points = [
                Point(at=now - timedelta(seconds=age_s), observed=value, recent=value / 2, state="met")
                for age_s, value in values.items()
            ]
        return found


def main(
    intents: Annotated[int, typer.Option(min=2, max=MAX_INTENTS, help="Each has two objectives.")] = 200,
    keys: Annotated[int, typer.Option(min=1, max=1000, help="Timed keys for each task.")] = 40,
    as_json: Json = False,
) -> None:
    """Drive the console, headless at 120x40, against a real server with no workers. Keys come at random times."""
    # The server is a process of its own, so that it shares no interpreter lock with the console.
    with setpoint_server({"workers": []}) as server, ChangingClient(server.control_url, server.token) as client:
        client.apply("---\n".join(map(_INTENT.format, range(intents))))
        result: dict[str, Any] = {"intents": intents} | asyncio.run(_drive(Console(client), 2 * intents, keys))
    if as_json:
        print_json(result)
        return
    rows = [(task, *(f"{1000 * value:.0f}" for value in times.values())) for task, times in result["keys"].items()]
    say(table(("key to frame, ms", "p50", "p95", "max"), rows), "")
    say(f"{intents} intents were listed after {result['listed_s']:.2f}s.")
    say(f"Left alone, the console takes {result['cpu_share']:.0%} of a core.")


async def _drive(app: Console, rows: int, count: int) -> dict[str, Any]:
    began, pauses, times = time.monotonic(), random.Random(0), {}
    async with app.run_test(size=SIZE):
        await _drawn(app, lambda: app.main.view.table.row_count == rows)
        listed_s, cpu_s = time.monotonic() - began, time.process_time()
        await asyncio.sleep(WATCHED_S)
        cpu_share = (time.process_time() - cpu_s) / WATCHED_S
        for task, (leading, timed) in TASKS.items():
            for key in leading:
                _press(app, key)
                await asyncio.sleep(0.5)
                await _drawn(app, lambda: True)
            keys = islice(cycle(timed), count)
            taken = [await _timed(app, key, pauses.uniform(0, 2 * MEAN_PAUSE_S)) for key in keys]
            times[task] = {f"{rank}_s": seconds for rank, seconds in spread(taken).items()}
    return {"listed_s": listed_s, "cpu_share": cpu_share, "keys": times}


async def _timed(app: Console, key: str, pause_s: float) -> float:
    """Seconds from when the key was due until its frame, so the time that a busy console takes to read it counts."""
    main, due = app.main, time.monotonic() + pause_s

    def state() -> tuple[object, ...]:
        cursor = main.view.table.selected if key in "jk" else None
        return main.view, cursor, main.view.query_words, main.sentence.value, main.palette.value

    def is_cornered() -> bool:
        """The rows are sorted anew every second, which may carry the cursor to an end."""
        rows = main.view.table
        return rows.cursor_row == (0 if key == "k" else rows.row_count - 1)

    await asyncio.sleep(pause_s)
    before = state()
    _press(app, key)
    await _drawn(app, lambda: state() != before or (key in "jk" and is_cornered()))
    return time.monotonic() - due


def _press(app: Console, key: str) -> None:
    app.post_message(events.Key(key, key if len(key) == 1 else None))


async def _drawn(app: Console, happened: Callable[[], bool]) -> None:
    frame = asyncio.Event()
    try:
        async with asyncio.timeout(TIMEOUT_S):
            while not happened():
                await asyncio.sleep(0.001)
            # Twice: the first lets the widgets take their messages and ask for a frame.
            app.main.call_after_refresh(app.main.call_after_refresh, frame.set)
            await frame.wait()
    except TimeoutError:
        raise Failure(f"the console did not answer within {TIMEOUT_S:.0f}s") from None
