"""The record of what clients got, in the database."""

from collections.abc import Mapping, Sequence

from sqlmodel import col, delete, func, select

from planner.record.archive import Bookmark, Gap, Rollup
from planner.record.outages import GAPS_KEPT
from setpoint.storage.database import Database
from setpoint.storage.errors import StoreError
from setpoint.storage.tables import BookmarkRow, GapRow, RollupRow


class StoredRecord:
    def __init__(self, database: Database) -> None:
        self._database = database

    def bookmark(self) -> Bookmark | None:
        with self._database.session() as session:
            row = session.get(BookmarkRow, 1)
            return Bookmark.model_validate(row.body) if row else None

    def gaps(self) -> list[Gap]:
        with self._database.session() as session:
            return [Gap.model_validate(row.body) for row in session.exec(select(GapRow).order_by(col(GapRow.id)))]

    def rollups(self, span: int, start: int, end: int) -> list[Rollup]:
        within = RollupRow.span == span, RollupRow.start >= start, RollupRow.start < end
        with self._database.session() as session:
            rows = session.exec(select(RollupRow.start, RollupRow.body).where(*within).order_by(col(RollupRow.start)))
            return [Rollup(span, *row) for row in rows]

    def store(
        self, bookmark: Bookmark, rollups: Sequence[Rollup], gaps: Sequence[Gap], kept: Mapping[int, int]
    ) -> bool:
        if self._database.fault:
            return False
        try:
            with self._database.recording() as session:
                session.merge(BookmarkRow(body=bookmark.model_dump(mode="json")))
                session.add_all(RollupRow(**each._asdict()) for each in rollups)
                session.add_all(GapRow(body=each.model_dump(mode="json")) for each in gaps)
                for span, count in kept.items():
                    start, own = col(RollupRow.start), col(RollupRow.span) == span
                    oldest = select(start).where(own).distinct().order_by(start.desc()).offset(count - 1).limit(1)
                    session.exec(delete(RollupRow).where(own, start < oldest.scalar_subquery()))
                if gaps:
                    latest = select(func.max(GapRow.id)).scalar_subquery()
                    session.exec(delete(GapRow).where(col(GapRow.id) <= latest - GAPS_KEPT))
        except StoreError:
            return False
        return True
