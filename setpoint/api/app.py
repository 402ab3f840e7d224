"""The control port: the API, its health and its metrics."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from intent.files.json_schema import intent_schema
from setpoint.access.credentials import Credentials
from setpoint.api import (
    access,
    atlas,
    batches,
    cluster,
    export,
    intents,
    plans,
    problems,
    record,
    sentences,
    tools,
    watching,
)
from setpoint.api.guard import Guard
from setpoint.api.metrics import ControlMetrics
from setpoint.control.cluster_changes import ClusterChanges
from setpoint.control.plane import ControlPlane

_PROBLEM = {
    "description": "An error.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """With the schemas that no route's signature names."""
        document = super().openapi()
        extra = {"Problem": problems.Problem.model_json_schema(), "IntentDocument": intent_schema()}
        document["components"]["schemas"] |= extra
        return document


def create_app(
    plane: ControlPlane, cluster_changes: ClusterChanges, credentials: Credentials, stopping: Callable[[], bool]
) -> FastAPI:
    app = _App(
        title="Setpoint",
        version=version("setpoint"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.plane, app.state.credentials, app.state.stopping = plane, credentials, stopping
    app.state.cluster_changes = cluster_changes
    for routes in (intents, sentences, plans, watching, atlas, export, record, batches, cluster, tools, access):
        app.include_router(routes.router)
    app.add_middleware(Guard, credentials=credentials)
    problems.install(app)
    registry = CollectorRegistry()
    registry.register(ControlMetrics(plane))

    @app.get("/health")
    async def health() -> dict[str, str]:
        if not plane.healthy:
            raise HTTPException(503, "the control loop has stalled; see the server's log")
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
