"""Inference keys. The control plane writes their digests to a file, so they also hold while it is down."""

import hashlib
import logging
import math
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from engine.gateway.errors import RequestError, unavailable

log = logging.getLogger(__name__)


class Keyring(msgspec.Struct, omit_defaults=True):
    required: bool
    classes: dict[str, str]  # by the SHA-256 of the key, in hexadecimal
    expires: dict[str, float] = {}  # by the same digest, in Unix time
    names: dict[str, str] = {}  # likewise, of the keys that have one
    models: dict[str, tuple[str, ...]] = {}  # likewise, of the keys that are limited to these


class Principal(NamedTuple):
    """Whom a key stands for."""

    traffic_class: str
    tenant: str  # the start of its digest, which keeps its cached prefixes apart
    key: str = ""  # its digest, which owns what the key stores
    name: str = ""
    models: tuple[str, ...] = ()  # that it may use; none is all


class KeyStore:
    """A file that cannot be read leaves the last keys in force and, if there were none, the port shut."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._ring = Keyring(required=path is not None, classes={})
        self._version: object = None

    def authenticate(self, authorization: str) -> Principal | None:
        """None where no key is required. Raises a 401 where one is, and this is not one."""
        if self._path:
            self._refresh(self._path)
        if not self._ring.required:
            return None
        scheme, _, key = authorization.partition(" ")
        digest = hashlib.sha256(key.strip().encode(errors="replace")).hexdigest()
        return self._principal(digest if scheme.lower() == "bearer" else "")

    def principal_of(self, owner: str) -> Principal | None:
        """Of the key that began some work, or of no key if `owner` is empty. Raises a 401 if that no longer holds.

        While the keys cannot be read it raises a 503, so that a fault of the file is not taken for a revocation.
        """
        if self._path:
            self._refresh(self._path)
        if self._version == "unreadable":
            raise unavailable("the gateway cannot read its keys", "not_configured")
        return self._principal(owner) if owner or self._ring.required else None

    def _principal(self, digest: str) -> Principal:
        if digest not in self._ring.classes:
            raise _refused("the API key is missing, wrong or revoked; send `Authorization: Bearer KEY`")
        if self._ring.expires.get(digest, math.inf) <= time.time():
            raise _refused("the API key has expired; ask for a new one")
        name, models = self._ring.names.get(digest, ""), self._ring.models.get(digest, ())
        return Principal(self._ring.classes[digest], digest[:16], digest, name, models)

    def _refresh(self, path: Path) -> None:
        """On every request, so that a revocation holds from the moment that it is acknowledged."""
        try:
            found = path.stat()
            if (version := (found.st_ino, found.st_mtime_ns, found.st_size)) != self._version:
                self._ring, self._version = msgspec.json.decode(path.read_bytes(), type=Keyring), version
        except (OSError, msgspec.DecodeError) as error:
            if self._version != "unreadable":
                log.error("%s cannot be read (%s), so the keys stay as they were", path, type(error).__name__)
            self._version = "unreadable"


def _refused(cause: str) -> RequestError:
    return RequestError(401, "invalid", cause, code="invalid_api_key")
