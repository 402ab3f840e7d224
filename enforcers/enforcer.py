"""Brings a worker, the gateway or a link's agent to its desired knobs, and all of them together or not at all."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from enforcers.config import Configuration
from engine.ipc import wire
from engine.knobs import Knobs

CHANGE_TIMEOUT_S = 120  # a change of format repacks every weight
log = logging.getLogger(__name__)


class EnforceError(Exception):
    """A target refused a change, or could not be reached."""


@dataclass
class Enforcer:
    """Owns one target through its control socket."""

    socket: Path
    _on_lease: bool = True  # until told otherwise: a control plane may have died between confirming and saying so
    _confirmed: Knobs | None = None

    def reconcile(self, desired: Knobs, expires_s: float | None = None) -> bool:
        """Whether the target had to change. With an expiry, it goes back by itself unless it is told again."""
        found = wire.call(self.socket, "knobs", object)
        actual = None if found is None else type(desired).model_validate(found)
        if expires_s is not None and self._confirmed and actual not in (desired, self._confirmed):
            self._configure(self._confirmed, None)  # it has been restarted, and would otherwise go back to its defaults
        if actual != desired or (self._on_lease and expires_s is None):
            self._configure(desired, expires_s)
        if expires_s is None:
            self._confirmed = desired
        return actual != desired

    def _configure(self, knobs: Knobs, expires_s: float | None) -> None:
        self._on_lease = True  # a call that times out may still take effect
        values = knobs.model_dump(mode="json")
        wire.call(self.socket, "configure", object, CHANGE_TIMEOUT_S, knobs=values, expires_s=expires_s)
        self._on_lease = expires_s is not None


class Enforcers:
    """The enforcers of a cluster, by target."""

    def __init__(self, sockets: Mapping[str, Path]) -> None:
        self._enforcers = {target: Enforcer(socket) for target, socket in sockets.items()}

    def retarget(self, sockets: Mapping[str, Path]) -> None:
        """The cluster has changed."""
        known = {each.socket: each for each in self._enforcers.values()}
        self._enforcers = {target: known.get(socket) or Enforcer(socket) for target, socket in sockets.items()}

    def attempt(self, current: Configuration, desired: Configuration, expires_s: float) -> None:
        """Put `desired` on a lease everywhere. If one target fails, the others go back to `current`."""
        before = current.targets()
        for target, knobs in desired.targets().items():
            try:
                if knobs != before[target]:
                    self._enforcers[target].reconcile(knobs, expires_s)
            except wire.CallError as error:
                self.reconcile(current)
                raise EnforceError(str(error)) from error

    def reconcile(
        self, desired: Configuration, expires_s: float | None = None, silent: Collection[str] = ()
    ) -> dict[str, str]:
        """Reconcile every target that can be reached, and return why each of the others could not be.

        Those known to be `silent` are not waited for.
        """
        faults = dict.fromkeys(silent, "it does not answer")
        for target, knobs in desired.targets().items():
            try:
                if target not in silent and self._enforcers[target].reconcile(knobs, expires_s):
                    log.info("configured %s", target)
            except wire.CallError as error:
                faults[target] = str(error)
        return faults
