"""Tokens for the control port and keys for the inference port. Only their digests are stored."""

import hashlib
import hmac
import secrets
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from sqlmodel import Field, SQLModel, col, select

from intent.errors import quoted
from planner.controller import Refusal
from planner.overview import Identity
from setpoint.api.models import Credential, Issued
from setpoint.store import Missing, Store

Kind = Literal["token", "key"]

MAX_CREDENTIALS = 10_000
SERVER_ADMIN = Identity(name="admin", role="admin")
_PREFIXES: dict[Kind, str] = {"token": "spt_", "key": "spk_"}  # so that a scanner can find one that has leaked


class _CredentialRow(SQLModel, table=True):
    """A revoked one stays, so that a name in the audit record means one holder for good."""

    __tablename__ = "credential"
    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    grant: str  # a role or a class
    digest: str
    created_at: str
    revoked_at: str | None = None


def digest(secret: bytes) -> str:
    """The secrets are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


class Credentials:
    """Checks read memory only: a request with a wrong token costs the database nothing."""

    def __init__(self, store: Store, admin_token: str, publish_keys: Callable[[dict[str, str], bool], None]) -> None:
        """`publish_keys` is told the class of each key that holds, by its digest, and whether any was ever made."""
        self._publish_keys = publish_keys
        self._store, self._admin_digest = store, digest(admin_token.encode(errors="surrogateescape"))
        self._lock = threading.Lock()
        self._load()

    def identify(self, token: bytes) -> Identity | None:
        given = digest(token)
        return SERVER_ADMIN if hmac.compare_digest(given, self._admin_digest) else self._holders.get(given)

    def listed(self, kind: Kind) -> list[Credential]:
        return [_shown(row) for row in self._rows if row.kind == kind]

    def issue(self, kind: Kind, name: str, grant: str) -> Issued:
        secret = _PREFIXES[kind] + secrets.token_urlsafe(32)
        row = _CredentialRow(kind=kind, name=name, grant=grant, digest=digest(secret.encode()), created_at=_now())
        with self._lock:
            if self._find(kind, name) or (kind, name) == ("token", SERVER_ADMIN.name):
                raise Refusal(f"the name {quoted(name)} has been given to a {kind} already; choose another")
            if len(self._rows) >= MAX_CREDENTIALS:
                raise Refusal(f"{MAX_CREDENTIALS:,} tokens and keys have been made, which is the limit")
            self._save(row)
        return Issued(**_shown(row).model_dump(), secret=secret)

    def revoke(self, kind: Kind, name: str) -> Credential:
        with self._lock:
            if (kind, name) == ("token", SERVER_ADMIN.name):
                raise Refusal("that is the server's own token; change SETPOINT_TOKEN or delete its file, and restart")
            if (row := self._find(kind, name)) is None:
                raise Missing(f"there is no {kind} {quoted(name)}; `setpoint {kind} list` lists them")
            revoked = _CredentialRow(**row.model_dump() | {"revoked_at": row.revoked_at or _now()})
            self._save(revoked)
        return _shown(revoked)

    def _find(self, kind: Kind, name: str) -> _CredentialRow | None:
        return next((row for row in self._rows if (row.kind, row.name) == (kind, name)), None)

    def _save(self, row: _CredentialRow) -> None:
        with self._store.session() as session:
            session.merge(row)
        self._load()

    def _load(self) -> None:
        with self._store.session() as session:
            self._rows = list(session.exec(select(_CredentialRow).order_by(col(_CredentialRow.name))))
        self._holders = {
            row.digest: Identity.model_validate({"name": row.name, "role": row.grant})
            for row in self._rows
            if row.kind == "token" and not row.revoked_at
        }
        keys = [row for row in self._rows if row.kind == "key"]
        self._publish_keys({row.digest: row.grant for row in keys if not row.revoked_at}, bool(keys))


def _shown(row: _CredentialRow) -> Credential:
    grant = {"role" if row.kind == "token" else "class": row.grant}
    return Credential.model_validate(row.model_dump(include={"name", "created_at", "revoked_at"}) | grant)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
