"""Secrets that a server makes once and keeps in its state folder, or is handed in its environment."""

import os
import secrets
from pathlib import Path

from intent.errors import InputError
from setpoint.storage.atomic import atomic_write


def kept_secret(path: Path) -> str:
    if path.exists() and (known := path.read_text(encoding="utf-8-sig").strip()):
        return known
    secret = secrets.token_urlsafe(32)
    with atomic_write(path, f"{secret}\n".encode()):
        return secret


def from_environment(variable: str, what: str) -> str:
    """An error never shows the value."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"the environment variable {variable} is not set; export {what} in it")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"the environment variable {variable} holds characters that {what} cannot have")
    return value
