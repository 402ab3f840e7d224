import re
import time
from types import SimpleNamespace

import pytest

from engine.gateway.admission.keys import KeyStore
from engine.gateway.routes import application


@pytest.fixture
async def rig(start, tmp_path):
    rig = await start("both", keys=KeyStore(tmp_path / "keys.json"))
    await rig.configure(chat={}, batch={})
    rig.says("Hi")
    return rig


async def post(rig, key, asked="chat", **fields):
    headers = {"X-Setpoint-Class": asked} | ({"Authorization": f"Bearer {key}"} if key else {})
    return await rig.http.post("/v1/completions", json={"prompt": "Hello", **fields}, headers=headers)


async def test_the_key_decides_the_class_and_the_header_cannot_raise_it(rig, publish):
    publish(nightly="batch", stray="typo")
    assert [(await post(rig, key)).status for key in ("nightly", "stray", "planner-key")] == [200, 200, 200]
    assert [submit.traffic_class for submit in rig.worker.submits] == ["batch", "default", "setpoint-planner"]
    assert (await rig.report()).unclaimed == ["typo"]


async def test_a_request_without_a_valid_key_is_refused_and_counts_against_no_class(rig, publish):
    publish(web="chat")
    for response in (await post(rig, None), await post(rig, "wrong"), await rig.http.get("/v1/models")):
        assert (response.status, (await response.json())["error"]["code"]) == (401, "invalid_api_key")
    assert [(await rig.http.get(path)).status for path in ("/health", "/metrics")] == [200, 200]
    assert (await rig.totals("chat"), rig.worker.submits) == ({}, [])


async def test_keys_share_no_cached_prefix_whatever_salt_they_send(rig, publish):
    publish(one="chat", two="chat")
    await post(rig, "one"), await post(rig, "one")
    first, again = (submit.tenant for submit in rig.worker.submits)
    for salt in (None, first):
        await post(rig, "two", cache_salt=salt)
    assert first == again and first not in [submit.tenant for submit in rig.worker.submits[2:]]


async def test_a_change_holds_at_once_and_a_lost_file_opens_nothing(rig, publish, tmp_path):
    async def statuses():
        return [(await post(rig, key)).status for key in ("web", None)]

    assert await statuses() == [401, 401]
    publish(required=False)
    assert await statuses() == [200, 200]
    publish(web="chat")
    assert await statuses() == [200, 401]
    (tmp_path / "keys.json").write_text("{")
    assert await statuses() == [200, 401]
    publish()
    assert await statuses() == [401, 401]


async def test_a_key_expires_with_no_word_from_the_control_plane(rig, publish, monkeypatch):
    now = time.time()
    publish(trial="chat", web="chat", expires={"trial": now + 3600})
    assert (await post(rig, "trial")).status == 200
    monkeypatch.setattr("engine.gateway.admission.keys.time", SimpleNamespace(time=lambda: now + 3600))
    refused = await post(rig, "trial")
    assert (refused.status, (await post(rig, "web")).status) == (401, 200)
    assert "expired" in (await refused.json())["error"]["message"]


async def test_every_route_but_health_and_metrics_needs_a_key(rig, publish):
    publish(web="chat")
    routes = [route for route in application(rig.gateway).router.routes() if route.method != "HEAD"]
    statuses = {}
    for route in routes:
        path = route.resource.canonical
        statuses[route.method, path] = (await rig.http.request(route.method, re.sub(r"{\w+}", "x", path))).status
    assert len(statuses) > 10
    assert [path for (_, path), status in statuses.items() if status != 401] == ["/health", "/metrics"]
