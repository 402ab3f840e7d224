"""What each release has written opens whole in this one."""

import json
import sqlite3
from contextlib import closing

import httpx
import numpy as np
import pytest

from setpoint import ApiError, Client
from setpoint.storage import backups
from setpoint.storage.formats import FORMAT
from setpoint.traffic.traces import read_trace
from tests.compatibility.record import BLOCKS, STORED, WORDS, disk_tier, listings, record_trace, records
from tests.support.server import Server

each_release = pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda folder: folder.name)


def restored(stored, state):
    expected = json.loads((stored / "expected.json").read_text())
    state.mkdir()
    with closing(sqlite3.connect(state / "setpoint.db")) as connection:
        connection.executescript((stored / "state.sql").read_text())
    for name, secret in expected["files"].items():
        (state / name).write_text(secret)
    return expected


def as_in(old, new):
    """`new` without the keys that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_in(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_in, old, new))
    return new


def test_the_present_format_has_been_stored():
    assert any(f"user_version = {FORMAT};" in path.read_text() for path in STORED.glob("*/state.sql"))


@each_release
def test_plans_events_and_the_planners_state_are_read_whole(stored, tmp_path):
    expected = restored(stored, tmp_path / "state")
    assert expected["planner"]["tuning"] and {"llm", "stated"} <= {plan["proposed_by"] for plan in expected["plans"]}
    found = records(tmp_path / "state")
    assert found["record"] == expected.get("record", {})
    for name in found.keys() & expected.keys():
        assert as_in(expected[name], found[name]) == expected[name]


@each_release
def test_a_server_starts_on_it_and_everything_still_holds(stored, tmp_path):
    expected = restored(stored, tmp_path / "state")
    secrets, lists = expected["secrets"], expected["lists"]
    with Server(tmp_path) as server, Client(server.url, secrets["ci"]) as client:
        found = listings(server)
        later = ("chat", "voice", "default")  # applied for the planner's plans, after the lists were read
        found["manifests"] = [each for each in found["manifests"] if each["metadata"]["name"] not in later]
        assert as_in(lists, found) == lists
        assert {each.name: each.generation for each in client.status().intents} == expected["generations"]
        assert (client.whoami().role, client.status().mode) == ("operator", "frozen")
        again = client.apply(WORDS)
        assert (again.unchanged, again.readings) == (["agents"], [])
        assert client.translate("chat must feel instant, 200ms")["read_by"] == "correction"
        with Client(server.url, secrets["former"]) as revoked, pytest.raises(ApiError, match="revoked"):
            revoked.whoami()
        for key, status in (("web", 200), ("leaked", 401)):
            headers = {"Authorization": f"Bearer {secrets[key]}"}
            assert (
                httpx.get(f"{server.inference_url}/v1/models", headers=headers, trust_env=False).status_code == status
            )
    assert {name: (server.state / name).read_text() for name in expected["files"]} == expected["files"]


def test_a_migration_first_leaves_a_backup_in_the_old_format(tmp_path):
    restored(STORED / "format-1", tmp_path / "state")
    before = records(tmp_path / "state")
    (tmp_path / "back").mkdir()
    backups.restore(tmp_path / f"state/before-format-{FORMAT}.zip", tmp_path / "back")
    with closing(sqlite3.connect(tmp_path / "back/setpoint.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    assert records(tmp_path / "back") == before


@each_release
@pytest.mark.parametrize(("packed", "error"), [(False, 0), (True, 1 / 127)])
def test_the_disk_tier_finds_and_reads_its_blocks(stored, tmp_path, packed, error):
    for name, data in json.loads((stored / "expected.json").read_text())["blocks"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes.fromhex(data))
    tier, keys = disk_tier(tmp_path / "kv", packed)
    assert tier.match(keys) == 2
    found = tier.read(keys, BLOCKS.shape[1]).result()
    np.testing.assert_allclose(found.view(np.float32), BLOCKS.view(np.float32), rtol=0, atol=error)


@each_release
def test_a_recorded_trace_is_read_and_goes_on_with_the_same_block_ids(stored, tmp_path):
    (tmp_path / "trace").write_bytes((stored / "trace.jsonl").read_bytes())
    record_trace(tmp_path / "trace")
    trace = read_trace(tmp_path / "trace")
    assert trace.block_tokens == 16
    assert trace.requests == [(0, 33, 7, (0, 1))] * 2 + [(1.5, 66, 7, (0, 1, 2, 3))] * 2
