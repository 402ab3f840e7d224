"""The route of usage."""

import time
from datetime import UTC, datetime

from intent.usage import Usage
from setpoint.api.routes import Plane, Viewer, api_router

router = api_router("usage")


@router.get("/usage")
def get_usage(_: Viewer, plane: Plane) -> Usage:
    """What each class has used and cost since the control plane started, and the state of every tier."""
    with plane.controller() as controller:
        assurance = controller.assurance
        since = datetime.fromtimestamp(round(time.time() - time.monotonic() + assurance.metrics.started_at), UTC)
        return assurance.accounts.usage(controller.in_force, assurance.metrics, since)
