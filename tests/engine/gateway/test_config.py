"""A gateway that has just started serves no request under knobs that the control plane never gave it."""

import asyncio

import pytest

from enforcers.enforcer import Enforcer
from engine.gateway import limits
from engine.gateway.config import GatewayConfig
from engine.knobs import Admission, GatewayKnobs

CLOSED = GatewayKnobs(classes={"batch": Admission(max_request_rate=0), "chat": Admission()})


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONFIG_WAIT_S", 0.01)
    return tmp_path / "knobs.json"


@pytest.mark.parametrize("earlier", [None, GatewayKnobs(), CLOSED], ids=["none", "outdated", "current"])
async def test_early_requests_wait_and_get_the_control_planes_classes_and_caps(start, saved, monkeypatch, earlier):
    monkeypatch.setattr(limits, "CONFIG_WAIT_S", 600)
    if earlier:
        GatewayConfig(saved).set(earlier, None)
    rig = await start("both", saved_knobs=saved)
    rig.says("ok")
    early = [rig.begin("batch"), rig.begin("chat")]
    assert not (await asyncio.wait(early, timeout=0.1))[0]
    await asyncio.to_thread(Enforcer(rig.control).reconcile, CLOSED)
    assert [response.status for response in await asyncio.gather(*early)] == [429, 200]
    assert [submit.traffic_class for submit in rig.worker.submits] == ["chat"]


async def test_without_a_control_plane_it_serves_under_the_last_confirmed_knobs(start, saved):
    before = GatewayConfig(saved)
    before.set(CLOSED, None)
    before.set(GatewayKnobs(), expires_s=600)
    rig = await start("both", saved_knobs=saved)
    rig.says("ok")
    assert (await rig.http.get("/health")).status == 200
    assert [(await rig.post(name)).status for name in ("batch", "chat")] == [429, 200]
    assert [submit.traffic_class for submit in rig.worker.submits] == ["chat"]


@pytest.mark.parametrize("content", [None, CLOSED.model_dump_json()[:-9]], ids=["absent", "cut short"])
async def test_with_no_knobs_at_all_it_refuses_until_it_is_configured(start, saved, content):
    if content:
        saved.write_text(content)
    rig = await start("both", saved_knobs=saved)
    rig.says("ok")
    refused = await rig.post("chat")
    assert (refused.status, (await refused.json())["error"]["code"]) == (503, "not_configured")
    assert (await rig.http.get("/health")).status == 503
    await asyncio.to_thread(Enforcer(rig.control).reconcile, GatewayKnobs())
    assert [(await rig.post("chat")).status, (await rig.http.get("/health")).status] == [200, 200]


def test_knobs_that_cannot_be_saved_still_come_into_force(tmp_path):
    config = GatewayConfig(tmp_path / "gone" / "knobs.json")
    config.set(CLOSED, None)
    assert config.knobs() == CLOSED
