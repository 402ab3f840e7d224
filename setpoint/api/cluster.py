"""Routes that change the running cluster."""

from typing import Annotated

from fastapi import Depends, Query, Request

from intent.files.documents import read_cluster
from setpoint.api.intents import File, Source, takes
from setpoint.api.routes import Admin, Paged, api_router
from setpoint.control.cluster_changes import ClusterChanges
from setpoint.control.pins import check_pin
from setpoint.schemas import ClusterApplied, RevisionPage
from setpoint.storage.store import LARGEST_ID

router = api_router("cluster")

_Number = Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="By default the one before the latest.")]


async def _changes(request: Request) -> ClusterChanges:
    changes: ClusterChanges = request.app.state.cluster_changes
    return changes


Changes = Annotated[ClusterChanges, Depends(_changes)]


@router.put("/cluster", openapi_extra=takes({"type": "object"}, required=True))
def apply_cluster(
    by: Admin, changes: Changes, request: Request, file: File, source: Source = "input", dry_run: bool = False
) -> ClusterApplied:
    """Put a Cluster document in force. The answer comes once the workers that it replaces have drained."""
    cluster = read_cluster(file, source, check_pin)
    return changes.plan(cluster) if dry_run else changes.apply(cluster, by, "apply", request.app.state.stopping)


@router.get("/cluster/revisions")
def list_revisions(_: Admin, changes: Changes, page: Paged) -> RevisionPage:
    """The latest clusters that were in force, oldest first."""
    return RevisionPage(revisions=page.of(changes.history.revisions.latest))


@router.post("/cluster/rollback")
def roll_back_cluster(
    by: Admin, changes: Changes, request: Request, to: _Number = None, dry_run: bool = False
) -> ClusterApplied:
    """Put an earlier revision in force again, as a new one."""
    cluster = changes.history.cluster_of(changes.history.revision(to))
    return changes.plan(cluster) if dry_run else changes.apply(cluster, by, "rollback", request.app.state.stopping)
