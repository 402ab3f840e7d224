import hashlib
import json

import pytest

from intent.cluster.schema import Cluster
from intent.errors import InputError
from planner.control.decisions import Refusal
from setpoint.access.credentials import Credentials
from setpoint.access.exposure import InferenceKeys
from setpoint.storage.store import Store

DIGEST = hashlib.sha256(b"key").hexdigest()


def published(tmp_path, host="0.0.0.0", open_inference=False, **cluster):
    """What the gateway would be told. Nothing listens."""
    keys = InferenceKeys(Cluster.model_validate(cluster), tmp_path, host, open_inference)
    credentials = Credentials(Store(tmp_path / "db"), "token", keys.publishing)
    return credentials, lambda: json.loads(keys.path.read_text())


def test_beyond_loopback_it_takes_a_key_or_the_flag(tmp_path):
    with pytest.raises(InputError, match="--open-inference"):
        published(tmp_path)
    assert published(tmp_path, "::1")[1]() == {"required": False, "classes": {}}
    assert published(tmp_path, open_inference=True)[1]() == {"required": False, "classes": {}}
    keyed = published(tmp_path, open_inference=True, apiKeys=[{"class": "Chat", "sha256": DIGEST.upper()}])
    assert keyed[1]() == {"required": True, "classes": {DIGEST: "chat"}}


def test_revoking_the_last_key_shuts_the_port_also_after_a_restart(tmp_path):
    credentials, ring = published(tmp_path, "127.0.0.1")
    credentials.issue("key", "web", "chat")
    credentials.revoke("key", "web")
    assert ring() == published(tmp_path)[1]() == {"required": True, "classes": {}}


def test_a_start_on_loopback_leaves_the_keys_of_an_exposed_gateway_alone(tmp_path):
    _, exposed = published(tmp_path, apiKeys=[{"class": "chat", "sha256": DIGEST}])
    published(tmp_path, "127.0.0.1")
    assert exposed() == {"required": True, "classes": {DIGEST: "chat"}}


def test_one_key_for_two_classes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "key\r\n")
    with pytest.raises(InputError, match="classes a and b have the same API key"):
        published(tmp_path, apiKeys=[{"class": "a", "sha256": DIGEST}, {"class": "b", "keyEnv": "KEY"}])


def test_at_the_limit_a_void_credential_makes_room_but_never_the_last_key(tmp_path, monkeypatch):
    monkeypatch.setattr("setpoint.access.credentials.MAX_CREDENTIALS", 3)
    credentials, _ = published(tmp_path, "127.0.0.1")
    credentials.issue("key", "only", "chat")
    credentials.revoke("key", "only")
    credentials.issue("token", "expired", "viewer", lifetime_s=-1)
    credentials.issue("token", "a", "viewer")
    credentials.issue("token", "b", "viewer")
    with pytest.raises(Refusal, match="revoke one"):
        credentials.issue("token", "c", "viewer")
    credentials.revoke("token", "a")
    credentials.issue("token", "c", "viewer")
    reopened, told = published(tmp_path, "127.0.0.1")
    assert [each.name for each in reopened.listed("token")] == ["b", "c"]
    assert told() == {"required": True, "classes": {}}
    reopened.issue("key", "next", "chat")
    assert [each.name for each in reopened.listed("key")] == ["next"]
