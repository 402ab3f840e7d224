import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import SQLModel

from setpoint.storage.database import Database
from setpoint.storage.errors import StoreError
from setpoint.storage.formats import FORMAT, MIGRATIONS


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def test_the_migrations_make_the_tables_that_the_code_declares(tmp_path):
    with closing(Database(tmp_path / "db")) as database, database.session() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), SQLModel.metadata) == []


def test_the_revisions_count_up_to_the_format():
    revisions = [each.revision for each in ScriptDirectory(MIGRATIONS).walk_revisions()]
    assert revisions == [str(number) for number in range(FORMAT, 0, -1)]


@pytest.mark.parametrize(
    "mark", [f"PRAGMA user_version = {FORMAT + 1}", "UPDATE alembic_version SET version_num = '9f3c'"]
)
def test_a_database_from_a_newer_release_is_refused_and_left_as_it_is(tmp_path, mark):
    Database(tmp_path / "db").close()
    execute(tmp_path / "db", mark)
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(StoreError, match="newer Setpoint"):
        Database(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


def test_a_migration_that_fails_leaves_no_part_of_itself(tmp_path):
    execute(tmp_path / "db", "CREATE TABLE credential (expires_at)")  # in the way of the second
    before = dump(tmp_path / "db")
    with pytest.raises(StoreError, match="duplicate column"):
        Database(tmp_path / "db")
    assert dump(tmp_path / "db") == before


def test_a_damaged_database_names_the_way_out(tmp_path):
    (tmp_path / "db").write_bytes(b"not a database, though long enough to have a header" * 10)
    with pytest.raises(StoreError, match=r"is damaged .* `setpoint restore`"):
        Database(tmp_path / "db")
