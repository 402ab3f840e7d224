import json
import sqlite3
import stat
import zipfile
from contextlib import closing, contextmanager

import pytest

from intent.cluster.schema import Cluster
from setpoint import Client
from setpoint.access.credentials import Credentials
from setpoint.access.exposure import InferenceKeys
from setpoint.storage.store import Store
from tests.support.server import Server, document


@pytest.fixture
def saved(cli, tmp_path):
    """A backup of a state folder with one event. The folder has gained another since."""
    (tmp_path / "state").mkdir()
    (tmp_path / "state/token").write_text("kept\n")
    with closing(Store(tmp_path / "state/setpoint.db")) as store:
        store.record("plan", "before")
        assert cli("backup", "saved.zip").status == 0
        store.record("plan", "after")
    return tmp_path / "saved.zip"


def events(folder):
    with closing(Store(folder / "setpoint.db")) as store:
        return [event.message for event in store.events(0)]


def test_a_running_server_is_backed_up_and_another_starts_from_that(cli, plain_server, admin, tmp_path):
    admin.apply(document("chat"))
    admin.freeze()
    token = admin.create_token("restored", "admin").secret
    assert cli("backup", "live.zip", "--state", plain_server.state, "--json").json["intents"] == 1
    assert stat.S_IMODE((tmp_path / "live.zip").stat().st_mode) == 0o600
    assert "another `setpoint serve` uses" in cli("restore", "live.zip", "--force", "--state", plain_server.state).err
    assert cli("restore", "live.zip", "--json").json["replaced"] is None
    with Server(tmp_path) as second, Client(second.url, token) as client:
        assert (client.manifest(), client.plans(), client.audit()) == (admin.manifest(), admin.plans(), admin.audit())
        assert client.status().mode == "frozen"
    assert (second.state / "planner-key").read_text() == (plain_server.state / "planner-key").read_text()


def test_nothing_is_replaced_without_force_and_with_it_the_old_state_is_kept(cli, saved, tmp_path):
    for command in ("backup", "restore"):
        refused = cli(command, saved)
        assert refused.status == 1 and "--force" in refused.err
    assert cli("backup", "state/setpoint.db", "--force").status == 2
    replaced = cli("restore", saved, "--force", "--json").json["replaced"]
    assert (events(tmp_path / "state"), events(tmp_path / replaced)) == (["before"], ["before", "after"])
    assert {stat.S_IMODE((tmp_path / "state" / name).stat().st_mode) for name in ("token", "setpoint.db")} == {0o600}


def test_the_journal_of_a_killed_server_is_not_played_into_a_restored_database(cli, saved, tmp_path):
    with closing(Store(tmp_path / "state/setpoint.db")) as store:
        store.record("plan", "only in the journal")
        journal = (tmp_path / "state/setpoint.db-wal").read_bytes()
    (tmp_path / "state/setpoint.db-wal").write_bytes(journal)
    assert cli("restore", saved, "--force").status == 0
    assert events(tmp_path / "state") == ["before"]


@contextmanager
def started(state):
    """The credentials as a server holds them, and what its gateway is told."""
    keys = InferenceKeys(Cluster(), state, "127.0.0.1", False)
    with closing(Store(state / "setpoint.db")) as store:
        yield Credentials(store, "admin", keys.publishing), json.loads(keys.path.read_text())


@pytest.mark.parametrize("database", ["whole", "damaged", "deleted"])
def test_a_backup_from_before_the_first_key_leaves_the_port_shut(cli, saved, tmp_path, database):
    state = tmp_path / "state"
    with started(state) as (credentials, _):
        credentials.issue("key", "web", "chat")
    if database == "damaged":
        (state / "setpoint.db").write_bytes(b"x" * 8192)
    if database == "deleted":
        (state / "setpoint.db").unlink()
    assert "the inference port stays shut" in cli("restore", saved, "--force").err
    with started(state) as (credentials, ring):
        assert ring == {"required": True, "classes": {}}
        assert credentials.issue("key", "web", "chat").secret


def test_a_port_that_was_open_stays_open(cli, saved, tmp_path):
    with started(tmp_path / "state") as (credentials, _):
        credentials.issue("token", "ci", "viewer")
    assert cli("restore", saved, "--force", "--json").json["notes"] == []
    with started(tmp_path / "state") as (_, ring):
        assert not ring["required"]


def test_what_was_revoked_after_the_backup_stays_revoked(cli, saved, tmp_path):
    with started(tmp_path / "state") as (credentials, _):
        tokens = [credentials.issue("token", name, "admin").secret.encode() for name in ("left", "stayed")]
        credentials.issue("key", "leaked", "chat")
        credentials.issue("key", "good", "batch")
        assert cli("backup", saved, "--force").status == 0
        credentials.revoke("token", "left")
        credentials.revoke("key", "leaked")
    assert "stay revoked: 2" in cli("restore", saved, "--force").err
    with started(tmp_path / "state") as (credentials, ring):
        assert [bool(credentials.identify(token)) for token in tokens] == [False, True]
        assert list(ring["classes"].values()) == ["batch"]


def test_a_key_stays_revoked_through_a_backup_that_never_held_it(cli, saved, tmp_path):
    with started(tmp_path / "state") as (credentials, _):
        credentials.issue("key", "leaked", "chat")
        assert cli("backup", tmp_path / "later.zip").status == 0
        credentials.revoke("key", "leaked")
    assert [cli("restore", each, "--force").status for each in (saved, tmp_path / "later.zip")] == [0, 0]
    with started(tmp_path / "state") as (_, ring):
        assert ring == {"required": True, "classes": {}}


def test_a_restore_says_that_it_brings_back_a_token_that_was_replaced(cli, saved, tmp_path):
    (tmp_path / "state/token").write_text("another")
    assert "replace it again" in cli("restore", saved, "--force").err


def repacked(saved, **members):
    with zipfile.ZipFile(saved, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("harm", ["cut", "flipped", "empty", "no database", "torn database", "newer", "gone"])
def test_a_bad_backup_is_refused_and_changes_nothing(cli, saved, tmp_path, harm):
    data = saved.read_bytes()
    with zipfile.ZipFile(saved) as archive:
        database = archive.read("setpoint.db")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(database)
        connection.execute("PRAGMA user_version = 999")
        newer = connection.serialize()
    {
        "cut": lambda: saved.write_bytes(data[: len(data) // 2]),
        "flipped": lambda: saved.write_bytes(data[:300] + bytes([data[300] ^ 1]) + data[301:]),
        "empty": lambda: saved.write_bytes(b""),
        "no database": lambda: repacked(saved, token="other"),
        "torn database": lambda: repacked(saved, **{"setpoint.db": database[:8192].ljust(len(database), b"x")}),
        "newer": lambda: repacked(saved, **{"setpoint.db": newer}),
        "gone": saved.unlink,
    }[harm]()
    refused = cli("restore", saved, "--force")
    assert refused.status == (1 if harm == "newer" else 2) and str(saved) in refused.err
    assert events(tmp_path / "state") == ["before", "after"]
    assert {path.name for path in (tmp_path / "state").iterdir()} == {"lock", "setpoint.db", "token"}


def test_a_backup_that_was_unzipped_and_zipped_again_as_a_folder_is_restored(cli, saved, tmp_path):
    with zipfile.ZipFile(saved) as archive:
        members = {f"saved/{name}": archive.read(name) for name in archive.namelist()}
    repacked(saved, **members, **{"__MACOSX/saved/._setpoint.db": "x", "token": "of something else"})
    assert cli("restore", saved, "--state", "new").status == 0
    assert (events(tmp_path / "new"), (tmp_path / "new/token").read_text()) == (["before"], "kept\n")


def test_a_zip_of_a_state_folder_in_use_is_refused_and_not_restored_without_its_latest_changes(cli, saved, tmp_path):
    with closing(Store(tmp_path / "state/setpoint.db")) as store:
        store.record("plan", "only in the journal")
        repacked(saved, **{path.name: path.read_bytes() for path in (tmp_path / "state").glob("setpoint.db*")})
    refused = cli("restore", saved, "--state", "new")
    assert refused.status == 2 and "latest changes are in setpoint.db-wal" in refused.err


def test_a_zip_with_two_databases_is_refused(cli, saved, tmp_path):
    database = (tmp_path / "state/setpoint.db").read_bytes()
    repacked(saved, **{"monday/setpoint.db": database, "tuesday/setpoint.db": database})
    assert "2 files named setpoint.db" in cli("restore", saved, "--state", "new").err


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_damage_is_blamed_on_the_backup_however_it_is_compressed(cli, saved, tmp_path, method):
    with zipfile.ZipFile(saved, "w", method) as archive:
        archive.write(tmp_path / "state/setpoint.db", "setpoint.db")
    data = saved.read_bytes()
    saved.write_bytes(data[:100] + bytes(20) + data[120:])
    refused = cli("restore", saved, "--state", "new")
    assert refused.status == 2 and "not a usable backup" in refused.err


def test_a_file_that_no_backup_holds_is_not_unpacked(cli, saved, tmp_path):
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("../beside", "x")
    assert cli("restore", saved, "--state", "new", "--json").json["files"] == ["setpoint.db", "token"]
    assert not list(tmp_path.rglob("beside"))


def test_a_damaged_database_is_not_backed_up_over_a_good_backup(cli, saved, tmp_path):
    good, database = saved.read_bytes(), tmp_path / "state/setpoint.db"
    database.write_bytes(database.read_bytes()[:8192].ljust(database.stat().st_size, b"x"))
    refused = cli("backup", saved, "--force")
    assert refused.status == 1 and "setpoint.db is damaged" in refused.err
    assert saved.read_bytes() == good and {path.name for path in tmp_path.iterdir()} == {"saved.zip", "state"}


def test_a_backup_that_unpacks_past_the_limit_is_refused(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("setpoint.storage.backups.MAX_BACKUP_BYTES", 1000)
    refused = cli("restore", saved, "--force")
    assert refused.status == 2 and "unpacks to more than" in refused.err
    assert events(tmp_path / "state") == ["before", "after"]


def test_an_empty_database_is_not_blamed_on_the_disk(cli, saved, tmp_path):
    (tmp_path / "state/setpoint.db").write_bytes(b"")
    refused = cli("backup", saved, "--force")
    assert refused.status == 2 and "is empty" in refused.err
