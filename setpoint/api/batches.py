"""Routes that show and cancel batch jobs. Clients create them on the inference port."""

from typing import Annotated

from fastapi import Path

from planner.api.batches import BatchStatus
from setpoint.access.audit import AuditAction
from setpoint.api.routes import Operator, Plane, Viewer, api_router
from setpoint.schemas import Batches

router = api_router("batches")


@router.get("/batches")
def list_batches(_: Viewer, plane: Plane) -> Batches:
    """The unfinished jobs, the earliest deadline first, and then the latest of those that have ended."""
    return Batches(batches=plane.batches.jobs)


@router.post("/batches/{batch_id}/cancel")
def cancel_batch(by: Operator, plane: Plane, batch_id: Annotated[str, Path(max_length=64)]) -> BatchStatus:
    """Its owner keeps the results that it has so far."""
    job = plane.batches.cancel(batch_id)
    plane.audit.record(by, [AuditAction("batch.cancel", job.id)])
    return job
