"""The size of a month's record of busy classes, and what it adds to `status` and `report`."""

import os
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, get_args

import numpy as np
import typer

from engine.reports import Latency
from engine.sketch import Sketch, first_bucket_above
from intent.files.documents import to_yaml
from intent.schema import Intent
from planner.metrics.tally import Counts, Tally
from planner.record import packing, spans
from planner.record.archive import Bookmark, Rollup
from planner.record.stretch import CLUSTER, queue_subject
from setpoint.bench.start import timed
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.servers import Server, setpoint_server
from setpoint.storage.archive import StoredRecord
from setpoint.storage.database import Database
from setpoint.storage.state import DATABASE_FILE
from setpoint.terminal.options import Json

MOST_BYTES, MOST_ADDED_S = 300e6, 1.0
REQUESTS_PER_S, TOKENS = 5, 100
OBJECTIVES = [*(f"{metric} p95 <= 10s" for metric in get_args(Latency)), "error_rate <= 1%", "throughput >= 10/s"]
_MEDIAN_S = {"ttft": 0.3, "itl": 0.03, "tpot": 0.03, "e2e": 3.0, "kv_transfer_time": 0.02, "link_delay": 0.002}
_SPREAD = np.arange(-300, 301)  # buckets on both sides of the median
_SHARES = np.exp(-((_SPREAD * np.log(1.02)) ** 2) / 2)  # log-normal, with a deviation of e times
_SETTLE_S, _WATCHED_S = 5, 20


def main(
    classes: Annotated[int, typer.Option(min=1, max=1000, help="Each with an intent of seven objectives.")] = 200,
    days: Annotated[int, typer.Option(min=1, max=400, help="Of history.")] = 30,
    runs: Annotated[int, typer.Option(min=1, max=100, help="Of each command, after one that is not counted.")] = 5,
    as_json: Json = False,
) -> None:
    """Time both commands on a real server with that history, and on one with none. Exits 1 on a miss."""
    run_parts({"record": lambda: _measure([f"c{number}" for number in range(classes)], days, runs)}, as_json)


def _measure(names: list[str], days: int, runs: int) -> PartResult:
    intents = to_yaml(Intent.model_validate({"name": n, "window": "30d", "objectives": OBJECTIVES}) for n in names)
    figures: dict[str, float] = {}
    for arm in ("empty", "full"):
        with tempfile.TemporaryDirectory(prefix="setpoint-bench-") as name:
            state = Path(name)
            if arm == "full":
                _simulate(state / DATABASE_FILE, names, days)
            with setpoint_server({"planner": {"mode": "frozen"}}, state) as server:
                figures |= {f"{arm}_{figure}": value for figure, value in _timings(server, intents, runs).items()}
            figures[f"{arm}_bytes"] = sum(path.stat().st_size for path in state.glob(f"{DATABASE_FILE}*"))
    added = {f"{each}_added_s": figures[f"full_{each}_s"] - figures[f"empty_{each}_s"] for each in ("status", "report")}
    is_whole = figures["full_requests"] >= 0.99 * len(names) * min(days, 30) * spans.DAY * REQUESTS_PER_S
    met = is_whole and figures["full_bytes"] <= MOST_BYTES and max(added.values()) < MOST_ADDED_S
    return PartResult(
        "it fits in 300 MB, and adds under a second to `status` and to a 30-day report", met, figures | added
    )


def _timings(server: Server, intents: str, runs: int) -> dict[str, float]:
    environment = {**os.environ, "SETPOINT_URL": server.control_url, "SETPOINT_TOKEN": server.token or ""}
    with server.client() as client:
        client.apply(intents)
        time.sleep(_SETTLE_S)
        before_s = sum(server.process.cpu_times()[:2])
        time.sleep(_WATCHED_S)
        figures = {"control_plane_cores": (sum(server.process.cpu_times()[:2]) - before_s) / _WATCHED_S}
        figures["requests"] = sum(each.requests for each in client.report("30d").classes)
    for name, words in {"status": ["status"], "report": ["report", "--since", "30d"]}.items():
        times = [timed(["-m", "setpoint", *words], environment) for _ in range(runs + 1)]
        figures[f"{name}_s"] = statistics.median(times[1:])
    return figures | {"control_plane_bytes": server.own_bytes()}


def _simulate(path: Path, names: list[str], days: int) -> None:
    """Stores every rollup that retention would keep after so many days, each filled with random traffic."""
    chance, now = np.random.default_rng(0), int(datetime.now(UTC).timestamp())
    began = now - days * spans.DAY
    bookmark = Bookmark(began=began, at=now, wall=now, offset=0, boot="", rolled=now)
    with closing(Database(path)) as database:
        for span, kept in spans.KEPT.items():
            last = now // span * span
            for start in range(max(last - kept * span, began // span * span), last, span):
                body = packing.encode(_drawn(chance, names, min(span, start + span - began)))
                StoredRecord(database).store(bookmark, [Rollup(span, start, body)], [], {})


def _drawn(chance: np.random.Generator, names: list[str], seconds: int) -> dict[str, packing.Packed]:
    def sketch(metric: str, samples: int) -> Sketch:
        counts, median = chance.multinomial(samples, _SHARES / _SHARES.sum()), first_bucket_above(_MEDIAN_S[metric])
        return Sketch(dict(zip((median + _SPREAD[counts > 0]).tolist(), counts[counts > 0].tolist(), strict=True)))

    def about(**means: float) -> Counts:
        return Counts({name: int(chance.poisson(mean * seconds)) for name, mean in means.items()})

    found = {CLUSTER: Tally(about(reports=1, worker_reports=1, weight=len(names)), peaks={"memory": 1e9})}
    for name in names:
        counts = about(completed=REQUESTS_PER_S, failed=0.01, shed=0.01, limited=0.01, unanswered=0.01, begun=5)
        counts |= about(arrived=REQUESTS_PER_S, output_tokens=REQUESTS_PER_S * TOKENS, busy_reports=1)
        counts |= about(prompt_tokens=5000, cached_tokens=2000, begun_tokens=5000, begun_cached=2000)
        counts |= about(transfer_bytes=1e8, offloaded_bytes=1e7, restored_bytes=1e7)
        counts |= {field: chance.uniform(0, seconds) for field in ("busy_s", "avoided_s", "weight")}
        requests = int(counts["completed"]) or 1
        sketches = {each: sketch(each, requests * (TOKENS if each == "itl" else 1)) for each in get_args(Latency)}
        found[name] = Tally(counts, sketches, {"memory": chance.uniform(0, 1e9)})
        sent = about(seconds=1, sent_bytes=1e8, sent_packets=7e4, dropped_packets=1)
        found[queue_subject("kv", name)] = Tally(sent, {"link_delay": sketch("link_delay", 4 * seconds)})
    return {subject: packing.pack(tally) for subject, tally in found.items()}
