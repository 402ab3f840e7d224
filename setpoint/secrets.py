"""Secrets that a server makes once and keeps in its state folder."""

import os
import secrets
from pathlib import Path


def kept_secret(path: Path) -> str:
    if path.exists() and (known := path.read_text(encoding="utf-8-sig").strip()):
        return known
    secret, draft = secrets.token_urlsafe(32), path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(secret + "\n")
    draft.replace(path)
    return secret
