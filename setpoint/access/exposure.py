"""Who can reach the two ports, and the keys that the gateway asks for."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from engine.gateway.admission.keys import Keyring
from engine.ipc.tls import Certificate
from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.access.credentials import digest
from setpoint.access.secrets import from_environment
from setpoint.addresses import is_loopback_host
from setpoint.storage.atomic import atomic_write
from setpoint.storage.state import KEYS_FILE, REQUIRED_KEYS_FILE
from setpoint.storage.tables import CredentialRow


@dataclass(frozen=True)
class Exposure:
    inference_host: str | None = None  # by default the control port's
    certificate: Certificate | None = None
    open_inference: bool = False


class InferenceKeys:
    """Keeps the gateway's file of digests up to date with the cluster file's keys and those made over the API."""

    def __init__(self, cluster: Cluster, state: Path, host: str, open_inference: bool) -> None:
        self._host, self._must_have_keys = host, not (is_loopback_host(host) or open_inference)
        # Two names, so that a start on loopback never opens an exposed gateway that an earlier server left running.
        self.path = state / (REQUIRED_KEYS_FILE if self._must_have_keys else KEYS_FILE)
        self._stated: dict[str, str] = {}
        self._stated_models: dict[str, tuple[str, ...]] = {}
        for spec in cluster.api_keys:
            known = spec.sha256 or digest(from_environment(spec.key_env or "", "an inference key").encode())
            if self._stated.setdefault(known, spec.traffic_class) != spec.traffic_class:
                raise InputError(f"classes {self._stated[known]} and {spec.traffic_class} have the same API key")
            if self._stated_models.setdefault(known, spec.models) != spec.models:
                raise InputError(f"a key of class {spec.traffic_class} is given twice, with different models")

    @contextmanager
    def publishing(self, made: list[CredentialRow]) -> Iterator[None]:
        """Replaces the gateway's file if the block succeeds. Keys stay required even after the last is revoked."""
        required = bool(self._stated or made)
        if self._must_have_keys and not required:
            raise InputError(
                f"the inference port would be open to all who can reach {self._host}; add apiKeys to the cluster file,"
                " make one with `setpoint key create` while serving on loopback, or pass --open-inference"
            )
        held = [key for key in made if not key.revoked_at and key.digest not in self._stated]
        expires = {key.digest: datetime.fromisoformat(key.expires_at).timestamp() for key in held if key.expires_at}
        classes, names = {key.digest: key.grant for key in held}, {key.digest: key.name for key in held}
        models = {key.digest: tuple((key.models or "").split()) for key in held} | self._stated_models
        limited = {known: own for known, own in models.items() if own}
        ring = msgspec.json.encode(Keyring(required, classes | self._stated, expires, names, limited))
        is_there = self.path.is_file() and self.path.read_bytes() == ring  # then a restart needs no room on the disk
        with nullcontext() if is_there else atomic_write(self.path, ring):
            yield
