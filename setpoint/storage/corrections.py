"""Operators' corrections of translations, and the cached translations of `text` intents."""

import hashlib
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from sqlmodel import Session, col, delete, func, select

from intent.errors import InputError
from intent.schema import Intent
from intent.translate.assemble.read_back import read_back
from intent.translate.readers.corrections import Correction
from setpoint.schemas import KeptCorrection
from setpoint.storage.errors import NotFoundError, explained
from setpoint.storage.formats import format_of
from setpoint.storage.store import Store
from setpoint.storage.tables import CorrectionRow, ReadingRow

MAX_CORRECTIONS = 500  # every translation scans them all


class CorrectionStore:
    def __init__(self, store: Store) -> None:
        self._database = store.database

    def all(self) -> list[Correction]:
        """Oldest first."""
        return [Correction.model_validate(row.body) for row in self._rows()]

    def listed(self) -> list[KeptCorrection]:
        return [_shown(row) for row in self._rows()]

    def add(self, correction: Correction, by: str) -> KeptCorrection:
        """It replaces an earlier correction of the same text."""
        # Only what was stated is kept: a default that came back as stated would override the stored intent's value.
        body = correction.model_dump(mode="json", exclude_unset=True)
        at = datetime.now(UTC).isoformat(timespec="seconds")
        row = CorrectionRow(at=at, by=by, text=_spaced(correction.text), body=body)
        self._database.require_room()
        with self._database.session() as session:
            session.exec(delete(CorrectionRow).where(col(CorrectionRow.text) == row.text))
            if session.exec(select(func.count()).select_from(CorrectionRow)).one() >= MAX_CORRECTIONS:
                raise InputError(f"{MAX_CORRECTIONS} corrections are stored, which is the limit; forget some")
            session.add(row)
            _forget_readings(session, row.text)
        return _shown(row)

    def forget(self, number: int) -> KeptCorrection:
        self._database.require_room()
        with self._database.session() as session:
            if (row := session.get(CorrectionRow, number)) is None:
                raise NotFoundError(f"there is no correction {number}; `setpoint corrections` lists them")
            session.delete(row)
            _forget_readings(session, row.text)
        return _shown(row)

    def reading(self, written: Intent) -> Intent | None:
        with self._database.session() as session:
            row = session.get(ReadingRow, _digest(written))
            return Intent.model_validate(row.body) if row else None

    def keep_reading(self, written: Intent, reading: Intent) -> None:
        self._database.keep(ReadingRow(written=_digest(written), body=reading.model_dump(mode="json")))

    def _rows(self) -> list[CorrectionRow]:
        with self._database.session() as session:
            return list(session.exec(select(CorrectionRow).order_by(col(CorrectionRow.id))))


def corrections_in(database: Path) -> list[Correction]:
    """The corrections, oldest first, without a server. It never migrates, since an older release may be running."""
    try:
        with closing(sqlite3.connect(database, timeout=30)) as connection:
            if not format_of(connection, database):
                return []
            bodies = connection.execute("SELECT body FROM correction ORDER BY id").fetchall()
    except sqlite3.Error as error:
        raise explained(database, error) from error
    return [Correction.model_validate(json.loads(body)) for (body,) in bodies]


def _forget_readings(session: Session, text: str) -> None:
    """Drops the text's cached translations, so that the next `apply` translates it again. Stored intents stay."""
    for row in session.exec(select(ReadingRow)).all():
        if _spaced(row.body["text"]) == text:
            session.delete(row)


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _digest(intent: Intent) -> str:
    return hashlib.sha256(intent.model_dump_json(exclude_defaults=True).encode()).hexdigest()


def _shown(row: CorrectionRow) -> KeptCorrection:
    meant = read_back(Correction.model_validate(row.body).intents)
    return KeptCorrection.model_validate(row.model_dump(exclude={"body"}) | {"read_back": meant})
