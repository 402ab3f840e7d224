"""Enforcers against small targets on real sockets."""

import pytest

from enforcers.config import Configuration
from enforcers.enforcer import EnforceError
from engine.knobs import ClassKnobs, GatewayKnobs, WorkerKnobs
from tests.support.targets import Target, enforcing

KNOBS = WorkerKnobs(classes={"a.b": ClassKnobs()})
CURRENT = Configuration(workers={"p0": KNOBS, "d0": KNOBS})
WANTED = CURRENT.overlaid({"worker/p0": {"classes.a.b.chunk": 32}, "worker/d0": {"token_budget": 64}})


@pytest.fixture
def cluster():
    targets = {"worker/p0": Target(KNOBS), "worker/d0": Target(KNOBS), "gateway": Target(GatewayKnobs())}
    with enforcing(targets) as enforcers:
        yield enforcers, targets


def chunk(targets):
    return targets["worker/p0"].lease.value["classes"]["a.b"]["chunk"]


def test_reconciling_twice_changes_each_target_once_at_most(cluster):
    enforcers, targets = cluster
    assert enforcers.reconcile(WANTED) == enforcers.reconcile(WANTED) == {}
    assert [target.changes for target in targets.values()] == [1, 1, 1]


def test_a_manual_edit_is_undone(cluster):
    enforcers, targets = cluster
    enforcers.reconcile(WANTED)
    targets["worker/p0"].lease.set(KNOBS.model_dump())
    enforcers.reconcile(WANTED)
    assert chunk(targets) == 32


def test_if_one_target_refuses_none_changes(cluster):
    enforcers, targets = cluster
    targets["worker/d0"].refuses = True
    with pytest.raises(EnforceError, match="worker-d0: out of memory"):
        enforcers.attempt(CURRENT, WANTED, 60)
    assert chunk(targets) == ClassKnobs().chunk


@pytest.mark.parametrize(("confirmed", "expected"), [(False, ClassKnobs().chunk), (True, 32)])
def test_an_attempt_expires_by_itself_unless_it_is_confirmed(cluster, confirmed, expected):
    enforcers, targets = cluster
    enforcers.attempt(CURRENT, WANTED, 60)
    assert chunk(targets) == 32
    if confirmed:
        enforcers.reconcile(WANTED)
    targets["worker/p0"].now = 61
    assert chunk(targets) == expected


def test_the_next_control_plane_confirms_what_the_last_one_left_on_lease(cluster):
    enforcers, targets = cluster
    targets["worker/p0"].lease.set(WANTED.workers["p0"].model_dump(), 60)
    enforcers.reconcile(WANTED)
    targets["worker/p0"].now = 61
    assert chunk(targets) == 32


def test_a_target_that_is_restarted_during_an_attempt_still_goes_back_to_what_was_confirmed(cluster):
    enforcers, targets = cluster
    enforcers.reconcile(WANTED)
    enforcers.attempt(WANTED, trial := WANTED.overlaid({"worker/p0": {"classes.a.b.chunk": 8}}), 60)
    targets["worker/p0"].lease.set(KNOBS.model_dump())
    enforcers.reconcile(trial, 60)
    assert chunk(targets) == 8
    targets["worker/p0"].now = 61
    assert chunk(targets) == 32


def test_a_target_that_is_gone_is_named_and_the_others_are_still_mended(cluster):
    enforcers, targets = cluster
    targets["worker/p0"].refuses = True
    assert list(enforcers.reconcile(WANTED)) == ["worker/p0"]
    assert targets["worker/d0"].lease.value["token_budget"] == 64
