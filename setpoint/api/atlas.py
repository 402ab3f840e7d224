"""The route of the atlas."""

from planner.api.atlas import Atlas
from planner.control.decisions import Refusal
from planner.reports.atlas import AtlasInputs
from setpoint.api.routes import Plane, Viewer, api_router

PLANS_FOR_THE_ERROR = 50

router = api_router("atlas")


@router.get("/atlas")
def get_atlas(_: Viewer, plane: Plane) -> Atlas:
    """What the twin predicts for each format and number of clients, and where the cluster is now."""
    with plane.controller() as controller:
        if not controller.in_force.site.workers:
            raise Refusal("the cluster has no workers, so it has no atlas")
        inputs = AtlasInputs.of(controller.in_force, controller.assurance.metrics)
    return inputs.atlas(plane.store.plans(PLANS_FOR_THE_ERROR))
