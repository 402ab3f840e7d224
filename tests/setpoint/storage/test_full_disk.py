"""A real server whose state folder is a small file system, in a mount namespace of its own."""

import os
import subprocess
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from planner.model.plan import Plan
from planner.model.store import PlannerState
from setpoint import ApiError, Client
from setpoint.storage.errors import StoreError
from setpoint.storage.store import Store
from tests.support.server import TOKEN, Server, document
from tests.support.waiting import eventually

MOUNT = 'mount -t tmpfs -o size=4m,mode=700 none "$0" && exec "$@"'


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.state.mkdir()
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, str(server.state)]
    try:
        subprocess.run([*inside, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine allows no mount namespace")
    server.command = [*inside, *server.command]
    with server:
        server.state = Path(f"/proc/{server.process.pid}/root{server.state}")
        yield server


@contextmanager
def full(folder):
    facts = os.statvfs(folder)
    assert facts.f_blocks * facts.f_frsize == 4 * 2**20, "this is not the small file system"
    with suppress(OSError):
        (folder / "filler").write_bytes(bytes(4 * 2**20))
    yield
    (folder / "filler").unlink()


def limit(store, pages):
    """Given fewer pages than the file has, SQLite lets it keep its size, and grow no more."""
    with store.database.session() as session:
        session.connection().exec_driver_sql(f"PRAGMA max_page_count = {pages}")


def test_on_a_full_disk_every_change_is_refused_whole_and_records_wait(server):
    with Client(server.url, TOKEN) as client:
        client.apply(document("chat"))
        key = {"Authorization": f"Bearer {client.create_key('web', 'chat').secret}"}

        def everything():
            status = client.status()
            return client.manifest(), status.mode, client.plans(), client.keys(), client.tokens(), client.audit()

        def models():
            with suppress(httpx.HTTPError):
                return httpx.get(f"{server.inference_url}/v1/models", headers=key, trust_env=False).status_code

        before, files = everything(), set(server.state.iterdir())
        with full(server.state):
            for change in (
                lambda: client.apply(document("batch")),
                lambda: client.delete("chat"),
                client.freeze,
                lambda: client.create_token("ci", "viewer"),
                lambda: client.revoke_key("web"),
                lambda: client.correct("chat is urgent", document("chat", "{priority: high}")),
            ):
                with pytest.raises(ApiError, match="is full, so nothing was changed") as refused:
                    change()
                assert refused.value.status == 503
            assert everything() == before and models() == 200
            assert "cannot be written" in client.status().notes[-1]
            assert "setpoint_state_writable 0.0" in server.http.get("/metrics").text
            assert client.apply(document("batch"), dry_run=True).created == ["batch"]
            (gateway,) = server.children()
            gateway.kill()
            eventually(lambda: set(server.children()) - {gateway} and models() == 200)
        eventually(lambda: any(event.kind == "process" for event in client.events()))
        assert client.apply(document("batch")).created == ["batch"]
        assert client.status().notes == [] and set(server.state.iterdir()) == files


def test_plans_that_could_not_be_written_are_read_back_and_stored_later_in_order(tmp_path):
    def plan(rationale):
        return Plan(
            created_at=datetime.now(UTC), trigger="drift", proposed_by="search", changes=[], rationale=rationale
        )

    with closing(Store(tmp_path / "db")) as store:
        first, second, third = plan("first"), plan("second" * 9000), plan("third")
        store.save(PlannerState(), first)
        limit(store, pages=1)
        first.outcome = "confirmed"
        for each in (second, third, first):
            store.save(PlannerState(holding=True), each)
        with pytest.raises(StoreError, match="is full"):
            store.database.require_room()
        assert store.plans(10) == [first, second, third] and store.plan(2) == second and store.state().holding
        with closing(Store(tmp_path / "db")) as after_a_crash:
            assert [each.outcome for each in after_a_crash.plans(10)] == ["pending"]
            assert not after_a_crash.state().holding
        limit(store, pages=10_000)
    with closing(Store(tmp_path / "db")) as store:
        assert store.plans(10) == [first, second, third] and store.state().holding


def test_when_too_many_records_wait_the_oldest_of_that_kind_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("setpoint.storage.database.MAX_UNWRITTEN", 3)
    with closing(Store(tmp_path / "db")) as store:
        limit(store, pages=1)
        store.record("plan", "too long to fit" * 9000)
        assert "is full" in store.database.fault
        store.save(PlannerState(holding=True))
        for number in range(1, 6):
            store.record("plan", f"event {number}")
        limit(store, pages=10_000)
    with closing(Store(tmp_path / "db")) as store:
        assert [event.message for event in store.events(0)] == ["event 3", "event 4", "event 5"]
        assert store.state().holding
