"""Asks every process for its report, side by side, so that a silent one does not make the others' metrics stale."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import msgspec

from enforcers.config import GATEWAY, link_target, worker_target
from enforcers.link.policy import LinkReport
from engine.ipc import wire
from engine.reports import Cursor, GatewayReport, WorkerInfo, WorkerReport
from intent.cluster.schema import Cluster
from planner.metrics.recent import Reports

REPORT_TIMEOUT_S = 2.0
_REINTRODUCE_S = 10.0  # a worker can be restarted between two reports
_BRIEFLY_S = 0.05


class ReportPoller:
    def __init__(self, cluster: Cluster, sockets: Mapping[str, Path], last_report: Path) -> None:
        self._cluster, self._sockets, self._last_report = cluster, sockets, last_report
        self._pool = ThreadPoolExecutor(len(sockets), "reports")
        self._asked: dict[str, Future[Any]] = {}
        self._silent: set[str] = set()
        self._introduced_at: dict[str, float] = {}

    def reports(self, after: Cursor) -> Reports:
        """A process that was silent last time is hardly waited for, since a dead machine takes the whole timeout.
        A later call picks up its answer."""
        workers = {worker_target(each.name): each.name for each in self._cluster.workers}
        links = {link_target(each.name): each.name for each in self._cluster.links}
        for target in self._sockets.keys() - self._asked.keys():
            if target in workers:
                self._asked[target] = self._pool.submit(self._of_worker, target)
            elif target in links:
                self._asked[target] = self._pool.submit(self._call, target, LinkReport)
            else:
                self._asked[target] = self._pool.submit(self._call, target, GatewayReport, after=after)
        wait(future for target, future in self._asked.items() if target not in self._silent)
        done = wait(self._asked.values(), _BRIEFLY_S).done
        ended = {target: self._asked.pop(target) for target, future in list(self._asked.items()) if future in done}
        answers = {t: each.result() for t, each in ended.items() if not isinstance(each.exception(), wire.CallError)}
        self._silent = self._sockets.keys() - answers.keys()
        heard = {name: answers[target] for target, name in workers.items() if target in answers}
        gateway = answers.get(GATEWAY)
        return Reports(
            gateway,
            {name: report for name, (report, _) in heard.items()},
            {name: answers[target] for target, name in links.items() if target in answers},
            {name: info for name, (_, info) in heard.items() if info},
            last_report=None if gateway and gateway.cursor.run == after.run else self._left_behind(),
        )

    def _left_behind(self) -> GatewayReport | None:
        try:
            return msgspec.msgpack.decode(self._last_report.read_bytes(), type=GatewayReport)
        except (OSError, msgspec.DecodeError):  # no gateway has stopped yet, or one is writing it
            return None

    def close(self) -> None:
        self._pool.shutdown()

    def _of_worker(self, target: str) -> tuple[WorkerReport, WorkerInfo | None]:
        """A worker that has been away may have another address, machine and speed."""
        at, info = self._introduced_at.pop(target, None), None
        if at is None or time.monotonic() - at >= _REINTRODUCE_S:
            at, info = time.monotonic(), self._call(target, WorkerInfo, "info")
        report = self._call(target, WorkerReport)
        self._introduced_at[target] = at
        return report, info

    def _call(self, target: str, kind: type, method: str = "report", **params: object) -> Any:
        return wire.call(self._sockets[target], method, kind, REPORT_TIMEOUT_S, **params)
