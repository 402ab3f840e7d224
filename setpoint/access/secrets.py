"""Secrets that a server makes once and keeps in its state folder, or is handed in its environment."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from intent.errors import InputError


def kept_secret(path: Path) -> str:
    if path.exists() and (known := path.read_text(encoding="utf-8-sig").strip()):
        return known
    secret = secrets.token_urlsafe(32)
    with replacing(path, f"{secret}\n".encode()):
        return secret


@contextmanager
def replacing(path: Path, data: bytes = b"") -> Iterator[BinaryIO]:
    """A private draft that begins with `data`, and takes the place of `path` if the block ends well."""
    draft = path.with_name(f".{path.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()  # a full disk shows before the block runs
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def from_environment(variable: str, what: str) -> str:
    """An error never shows the value."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"the environment variable {variable} is not set; export {what} in it")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"the environment variable {variable} holds characters that {what} cannot have")
    return value
