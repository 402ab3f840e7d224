"""The route for usage."""

import time
from datetime import UTC, datetime

from fastapi import APIRouter

from intent.usage import Usage
from setpoint.api import routes

router = APIRouter(prefix="/api/v1", dependencies=routes.router.dependencies, responses=routes.router.responses)


@router.get("/usage")
def usage(plane: routes.Plane) -> Usage:
    """What each class has used and cost since the control plane started, and the state of every tier."""
    with plane.controller() as controller:
        metrics = controller.assurance.metrics
        since = datetime.fromtimestamp(round(time.time() - time.monotonic() + metrics.started_at), UTC)
        return controller.assurance.accounts.usage(controller.desired, metrics, since)
