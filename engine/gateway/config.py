"""The gateway's knobs. The confirmed ones are saved, for a restart while the control plane is down."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Any

from engine.gateway import limits
from engine.gateway.errors import unavailable
from engine.knobs import GatewayKnobs
from engine.lease import Lease

log = logging.getLogger(__name__)


class GatewayConfig:
    """Without a `path` the gateway runs alone, and the default knobs are in force from the start."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._saved = _load(path) if path else GatewayKnobs()
        self._lease = Lease(self._saved or GatewayKnobs())
        self._is_configured = path is None
        self._may_serve = asyncio.Event()
        if self._is_configured:
            self._may_serve.set()

    @property
    def has_knobs(self) -> bool:
        return self._is_configured or self._saved is not None

    def knobs(self) -> GatewayKnobs:
        return self._lease.value

    def dump(self) -> dict[str, Any] | None:
        """None until `set` is called, so that the control plane always calls it."""
        return self.knobs().model_dump(mode="json") if self._is_configured else None

    def set(self, knobs: GatewayKnobs, expires_s: float | None) -> None:
        self._lease.set(knobs, expires_s)
        self._is_configured = True
        self._may_serve.set()
        if self._path and expires_s is None and knobs != self._saved:
            self._saved = knobs if _save(self._path, knobs) else None

    async def wait(self) -> None:
        """Hold a request until the control plane sends the knobs, since the saved ones may be out of date.

        If it stays silent, the saved knobs come into force. If there are none, this raises a 503.
        """
        if self._may_serve.is_set():
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._may_serve.wait(), limits.CONFIG_WAIT_S)
        if not self.has_knobs:
            raise unavailable("the control plane has not configured the gateway yet", "not_configured")
        self._may_serve.set()


def _load(path: Path) -> GatewayKnobs | None:
    try:
        return GatewayKnobs.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        log.warning("%s cannot be read (%s), so requests wait for the control plane", path, type(error).__name__)
        return None


def _save(path: Path, knobs: GatewayKnobs) -> bool:
    """The old file goes first, so that a failed write leaves no outdated knobs. Half a file is not valid JSON."""
    try:
        path.unlink(missing_ok=True)
        path.write_text(knobs.model_dump_json(), encoding="utf-8")
    except OSError as error:
        log.warning("can't write %s (%s), so a restart will need the control plane", path, error.strerror)
        return False
    return True
