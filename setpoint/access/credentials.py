"""Tokens for the control port and keys for the inference port. Only their digests are stored."""

import hashlib
import hmac
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Literal

from sqlmodel import select

from intent.errors import quoted
from planner.api.overview import Identity
from planner.control.decisions import Refusal
from setpoint.schemas import Credential, Issued
from setpoint.storage.errors import NotFoundError
from setpoint.storage.store import Store
from setpoint.storage.tables import CredentialRow

Kind = Literal["token", "key"]
Publishing = Callable[[list[CredentialRow]], AbstractContextManager[None]]
"""Is told every key on record, revoked ones too."""

MAX_CREDENTIALS = 10_000
SERVER_ADMIN = Identity(name="admin", role="admin")
_PREFIXES: dict[Kind, str] = {"token": "spt_", "key": "spk_"}  # so that a scanner can find one that has leaked


def digest(secret: bytes) -> str:
    """The secrets are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


class Credentials:
    """Checks read memory only: a request with a wrong token costs the database nothing."""

    def __init__(self, store: Store, admin_token: str, publishing: Publishing) -> None:
        self._database, self._publishing = store.database, publishing
        self._admin_digest = digest(admin_token.encode(errors="surrogateescape"))
        self._lock = threading.Lock()
        with self._database.session() as session:
            rows = list(session.exec(select(CredentialRow)))
        with self._publishing_keys(rows):
            self._hold(rows)

    def identify(self, token: bytes) -> Identity | None:
        given = digest(token)
        if hmac.compare_digest(given, self._admin_digest):
            return SERVER_ADMIN
        row = self._tokens.get(given)
        if row is None or _has_expired(row):
            return None
        return Identity.model_validate({"name": row.name, "role": row.grant})

    def listed(self, kind: Kind) -> list[Credential]:
        return [_shown(row) for row in self._rows if row.kind == kind]

    def issue(
        self, kind: Kind, name: str, grant: str, lifetime_s: float | None = None, models: Sequence[str] = ()
    ) -> Issued:
        secret = _PREFIXES[kind] + secrets.token_urlsafe(32)
        row = CredentialRow(kind=kind, name=name, grant=grant, digest=digest(secret.encode()), created_at=_now())
        row.expires_at = None if lifetime_s is None else _now(lifetime_s)
        row.models = " ".join(models) or None
        with self._lock:
            if self._find(kind, name) or (kind, name) == ("token", SERVER_ADMIN.name):
                raise Refusal(f"the name {quoted(name)} has been given to a {kind} already; choose another")
            self._save(row, self._oldest_invalid(kind) if len(self._rows) >= MAX_CREDENTIALS else None)
        return Issued(**_shown(row).model_dump(), secret=secret)

    def revoke(self, kind: Kind, name: str) -> Credential:
        with self._lock:
            if (kind, name) == ("token", SERVER_ADMIN.name):
                raise Refusal("that is the server's own token; change SETPOINT_TOKEN or delete its file, and restart")
            if (row := self._find(kind, name)) is None:
                raise NotFoundError(f"there is no {kind} {quoted(name)}; `setpoint {kind} list` lists them")
            revoked = CredentialRow(**row.model_dump() | {"revoked_at": row.revoked_at or _now()})
            self._save(revoked)
        return _shown(revoked)

    def _find(self, kind: Kind, name: str) -> CredentialRow | None:
        return next((row for row in self._rows if (row.kind, row.name) == (kind, name)), None)

    def _oldest_invalid(self, issuing: Kind) -> CredentialRow:
        """The oldest revoked or expired credential. Never the only key: without one, the inference port would open."""
        has_other_key = issuing == "key" or sum(row.kind == "key" for row in self._rows) > 1
        invalid = [
            row for row in self._rows if (row.revoked_at or _has_expired(row)) and (row.kind != "key" or has_other_key)
        ]
        if not invalid:
            raise Refusal(f"{MAX_CREDENTIALS:,} tokens and keys are the limit; revoke one that is no longer used")
        return min(invalid, key=lambda row: row.created_at)

    def _save(self, row: CredentialRow, forgotten: CredentialRow | None = None) -> None:
        """The gateway's key file is drafted before the row is stored and renamed after, so both change or neither."""
        others = (each for each in self._rows if (each.kind, each.name) != (row.kind, row.name))
        rows = [*(each for each in others if each is not forgotten), row]
        self._database.require_room()
        with self._publishing_keys(rows), self._database.session() as session:
            session.merge(row)
            if forgotten:
                session.delete(session.merge(forgotten))
        self._hold(rows)

    def _hold(self, rows: list[CredentialRow]) -> None:
        self._rows = sorted(rows, key=lambda row: row.name)
        self._tokens = {row.digest: row for row in rows if row.kind == "token" and not row.revoked_at}

    def _publishing_keys(self, rows: list[CredentialRow]) -> AbstractContextManager[None]:
        return self._publishing([row for row in rows if row.kind == "key"])


def _has_expired(row: CredentialRow) -> bool:
    return row.expires_at is not None and datetime.fromisoformat(row.expires_at) <= datetime.now(UTC)


def _shown(row: CredentialRow) -> Credential:
    grant = {"role" if row.kind == "token" else "class": row.grant, "models": (row.models or "").split()}
    return Credential.model_validate(row.model_dump(include={"name", "created_at", "revoked_at", "expires_at"}) | grant)


def _now(later_s: float = 0) -> str:
    return (datetime.now(UTC) + timedelta(seconds=later_s)).isoformat(timespec="seconds")
