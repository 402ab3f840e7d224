"""Which cluster a server starts with: the file's, or the one that was applied since that file was last given."""

import hashlib
import json
import logging
from pathlib import Path

from intent.cluster.changes import FIXED, differences, live_spec, whole_spec, with_live_spec
from intent.cluster.difference import Difference
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.access.allowlist import Allowlist
from setpoint.schemas import Revision
from setpoint.storage.errors import NotFoundError
from setpoint.storage.revisions import Revisions
from setpoint.storage.store import Store

log = logging.getLogger(__name__)


class ClusterHistory:
    """`given` is the cluster of the file that `serve` was given."""

    def __init__(self, store: Store, given: Cluster, allowlist: Allowlist, state: Path) -> None:
        self.revisions, self.allowlist = Revisions(store), allowlist.including(given)
        self._store, self._given, self._state = store, given, state
        self._digest = hashlib.sha256(json.dumps(whole_spec(given), sort_keys=True).encode()).hexdigest()

    def at_start(self) -> Cluster:
        """Raises InputError."""
        last = self._last()
        if last is None or last.by is None or self.revisions.file_digest() != self._digest:
            return self._given
        try:
            cluster = self.cluster_of(last)
            self.require_allowed(cluster)
        except InputError as error:
            raise InputError(f"in the stored revision {last.id}, {error}, or edit the cluster file") from None
        log.info("the cluster file is unchanged, so revision %d stays in force, as %s applied it", last.id, last.by)
        return cluster

    def note_start(self) -> None:
        """Call it once the cluster serves, so that a file that fails to start replaces nothing."""
        last = self._last()
        if self.revisions.file_digest() == self._digest:
            return
        changes = differences(Cluster.model_validate(last.spec), self._given) if last and last.by else []
        changes = [each for each in changes if not (each.part == "setting" and each.name in FIXED)]
        self.add(self._given, changes, by=None)
        if last and changes:
            what = "; ".join(map(str, changes))
            self._store.record("cluster", f"the edited cluster file replaces revision {last.id} of {last.by}: {what}")

    def add(self, cluster: Cluster, changes: list[Difference], by: str | None) -> Revision:
        return self.revisions.add(live_spec(cluster), changes, by, self._digest)

    def revision(self, number: int | None) -> Revision:
        """By default the one before the latest."""
        found = self.revisions.latest(2)[:-1] if number is None else self.revisions.latest(1, before=number + 1)
        if not found or number not in (None, found[0].id):
            missing = "the cluster has no earlier revision" if number is None else f"there is no revision {number}"
            raise NotFoundError(f"{missing}; `setpoint cluster history` lists them")
        return found[0]

    def cluster_of(self, revision: Revision) -> Cluster:
        return with_live_spec(self._given, revision.spec)

    def require_allowed(self, cluster: Cluster) -> None:
        self.allowlist.check(cluster, self._state)

    def _last(self) -> Revision | None:
        return next(iter(self.revisions.latest(1)), None)
