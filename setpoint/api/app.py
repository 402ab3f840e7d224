"""The control port: the API, its health and its metrics."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import get_args

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from intent.status import State
from setpoint.api import problems, usage
from setpoint.api.guard import Guard
from setpoint.api.routes import router
from setpoint.control import ControlPlane


class _Intents(Collector):
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["intent", "metric", "stat", "op"]
        states = GaugeMetricFamily("setpoint_intent_state", "1 for an intent's state.", labels=["intent", "state"])
        targets = GaugeMetricFamily("setpoint_objective_target", "The target, in base units.", labels=labels)
        observed = GaugeMetricFamily("setpoint_objective_observed", "The measured value, in base units.", labels=labels)
        for intent in self._plane.status().intents:
            for state in get_args(State):
                states.add_metric([intent.name, state], intent.state == state)
            by_key = {(intent.name, each.metric, each.stat or "", each.op): each for each in intent.objectives}
            for key, objective in by_key.items():
                targets.add_metric(key, objective.value)
                if objective.observed is not None:
                    observed.add_metric(key, objective.observed)
        yield from (states, targets, observed)


def create_app(plane: ControlPlane, token: str, stopping: Callable[[], bool]) -> FastAPI:
    app = FastAPI(title="Setpoint", version=version("setpoint"), docs_url=None, redoc_url=None)
    app.state.plane, app.state.stopping = plane, stopping
    app.include_router(router)
    app.include_router(usage.router)
    app.add_middleware(Guard, token=token)
    problems.install(app)
    registry = CollectorRegistry()
    registry.register(_Intents(plane))

    @app.get("/health")
    def health() -> dict[str, str]:
        if not plane.healthy:
            raise HTTPException(503, "the control loop has stalled; see the server's log")
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
