"""Which worker answers for which model, and what is read of how each was started."""

import asyncio

import pytest

from enforcers.config import Configuration
from engine.gateway.admission.keys import Principal
from engine.gateway.errors import RequestError, UpstreamError
from engine.gateway.model import ModelSetup
from engine.gateway.service import Gateway
from engine.servers.kinds import ExternalKnobs
from intent.cluster.schema import Cluster
from planner.model.site import Site
from planner.reports.export import launches
from tests.support.external import DONE, text
from tests.support.waiting import until


@pytest.fixture
def two_models(stand_in, start):
    async def two_models(cluster_model):
        first, second = await stand_in(), await stand_in()
        first.models, second.models, second.adapters = ["one"], ["two", "second"], []
        rig = await start(first, second, gateway=Gateway([ModelSetup(cluster_model)]))
        rig.gateway.configure({"routing": "round_robin"})
        return rig, first, second

    return two_models


async def answered(rig, servers, **fields):
    for server in servers:
        server.bodies.clear()
    assert {(await rig.post(**fields)).status for _ in range(4)} == {200}
    return [[body["model"] for body in server.bodies] for server in servers]


@pytest.mark.parametrize("cluster_model", ["one", "two", "neither"])
async def test_only_a_worker_that_serves_a_model_answers_for_it(two_models, cluster_model):
    rig, *servers = await two_models(cluster_model)
    for name in ("one", "adapter"):
        assert await answered(rig, servers, model=name) == [[name] * 4, []]
    for name in ("two", "second"):
        assert await answered(rig, servers, model=name) == [[], [name] * 4]


async def test_no_other_model_answers_for_one_whose_worker_fails_or_is_out(two_models):
    rig, first, second = await two_models("one")
    await second.stop()
    assert (await rig.post(model="two")).status == 503
    await until(lambda: rig.workers[1].monitor.fault)
    assert ((await rig.post(model="two")).status, first.bodies) == (503, [])


async def test_among_several_models_no_name_means_the_clusters_and_an_unknown_one_is_refused(two_models):
    rig, *servers = await two_models("two")
    assert await answered(rig, servers) == [[], ["two"] * 4]
    response = await rig.post(model="three")
    assert (response.status, (await response.json())["error"]["code"]) == (404, "model_not_found")
    assert (await rig.http.get("/v1/models/three")).status == 404
    assert "start it with --served-model-name two" in (await rig.info(0)).notes[0]
    cards = (await (await rig.http.get("/v1/models")).json())["data"]
    assert {card["id"]: card.get("parent") for card in cards} == {
        "two": None,
        "one": None,
        "adapter": "one",
        "second": None,
    }


async def test_a_name_that_no_worker_lists_stands_for_all_of_them_and_that_is_said(two_models):
    rig, *servers = await two_models("neither")
    assert await answered(rig, servers, model="neither") == [["one"] * 2, ["two"] * 2]
    assert "no worker lists neither" in (await rig.info(1)).notes[0]


@pytest.mark.parametrize(("engine", "sent"), [("sglang", "served:new"), ("vllm", "new")])
async def test_an_adapter_answers_from_the_moment_it_is_loaded(stand_in, start, monkeypatch, engine, sent):
    monkeypatch.setattr("engine.gateway.upstreams.external.monitor._SETTINGS_EVERY", 10**6)
    server = await stand_in(engine)
    rig = await start(server)
    assert await answered(rig, [server], model="new") == [["served"] * 4]
    server.adapters.append("new")
    assert await answered(rig, [server], model="new") == [[sent] * 4]


async def test_no_other_model_answers_for_a_name_that_a_server_that_was_never_up_may_have(stand_in, start):
    first, second = await stand_in(), await stand_in(up=False)
    first.models, second.models = ["one"], ["two"]
    rig = await start(first, second, gateway=Gateway([ModelSetup("one")]))
    assert ((await rig.post(model="two")).status, first.bodies) == (503, [])
    assert await answered(rig, [first], model="one") == await answered(rig, [first]) == [["one"] * 4]
    await second.start()
    await until(lambda: len(rig.gateway.models.default.pool.ready) == 2)
    assert await answered(rig, [first, second], model="two") == [[], ["two"] * 4]


async def test_no_other_model_answers_after_a_restart_while_the_right_server_is_down(stand_in, start, tmp_path):
    right, other = await stand_in(), await stand_in()
    right.models, other.models = ["one"], ["two"]
    before = await start(right, gateway=Gateway([ModelSetup("one")]), last_seen=str(tmp_path / "seen"))
    await right.close()
    (before.folder / "w0.timed").unlink()  # as a clean stop does
    rig = await start(right, other, gateway=Gateway([ModelSetup("one")]), last_seen=str(tmp_path / "seen"))
    assert ((await rig.post(model="one")).status, other.bodies) == (503, [])


@pytest.mark.parametrize("asked", ["served:adapter", "org/huge-model:adapter", "adapter"])
@pytest.mark.parametrize(("engine", "sent"), [("sglang", "served:adapter"), ("vllm", "adapter")])
async def test_an_adapter_is_asked_for_as_its_engine_names_it(stand_in, start, engine, asked, sent):
    bare, adapted = await stand_in(engine), await stand_in(engine)
    bare.adapters = []
    rig = await start(bare, adapted)
    assert await answered(rig, [bare, adapted], model=asked) == [[], [sent] * 4]
    cards = (await (await rig.http.get("/v1/models")).json())["data"]
    assert [(card["id"], card.get("parent")) for card in cards] == [
        ("org/huge-model", None),
        ("adapter", "org/huge-model"),
    ]
    assert (await (await rig.http.get("/v1/models/adapter")).json())["id"] == "adapter"


async def test_sglang_judges_an_adapter_that_it_does_not_list_and_a_tag_is_any_name(stand_in, start):
    rig = await start(await stand_in("sglang"))
    assert [(await rig.post(model=name)).status for name in ("served:absent", "llama3:8b")] == [400, 200]


def states(count, most):
    return [{"effective_max_running_requests_per_dp": most}] * count


@pytest.mark.parametrize(
    ("shown", "at_once", "running", "chunked"),
    [
        ({"dp_size": 4, "max_running_requests": 64}, 256, "64", "4096"),
        ({"dp_size": 4, "max_running_requests": 64, "internal_states": states(4, 64)}, 256, "64", "4096"),
        ({"attn_dp_size": 8, "chunked_prefill_size": 2048, "internal_states": states(8, 8)}, 64, "64", "16384"),
        ({"dp_size": 8, "enable_dp_attention": True, "max_running_requests": 64}, 64, "64", "32768"),
        ({"max_running_requests": None, "internal_states": states(1, 2049)}, 2049, "2049", "4096"),
        ({"max_running_requests": 512, "internal_states": states(1, 48)}, 48, "48", "4096"),
    ],
)
async def test_sglangs_limits_are_read_and_exported_as_its_flags(stand_in, start, shown, at_once, running, chunked):
    rig = await start(await stand_in("sglang", **shown))
    info = await rig.info()
    assert (rig.workers[0].slots, info.server.assumed) == (at_once, ())
    site = Site(Cluster(workers=[{"name": "w0", "engine": "sglang", "url": info.server.url}]), {"w0": info})
    (launch,) = launches(site, Configuration(workers={"w0": ExternalKnobs()}), "sglang", ())
    assert launch.flags[:4] == ["--chunked-prefill-size", chunked, "--max-running-requests", running]


async def test_an_idle_llama_server_is_not_asked_for_the_metrics_that_would_keep_it_awake(stand_in, start, monkeypatch):
    monkeypatch.setattr("engine.gateway.upstreams.external.monitor._RESCRAPE_S", 0.05)
    llama, other, finish = await stand_in("llama.cpp"), await stand_in("sglang"), asyncio.Event()
    llama.models = ["llama"]
    rig = await start(llama, other)
    await until(lambda: other.scrapes > 4)
    assert llama.scrapes == 1
    llama.script = [finish, text("a", "stop"), DONE]
    request = rig.begin(model="llama")
    await until(lambda: llama.scrapes > 1)
    finish.set()
    await request


async def test_a_key_for_the_clusters_model_reaches_no_other_that_a_server_has(two_models):
    rig, *_ = await two_models("one")
    models, limited = rig.gateway.models, Principal("default", "tenant", models=("one",))
    for name in ("one", "adapter", None):
        assert await models.resolve(name, limited) is models.default
    for name in ("two", "second"):
        with pytest.raises(RequestError, match="may not use the model"):
            await models.resolve(name, limited)


@pytest.mark.parametrize(("status", "outcome"), [(400, "invalid"), (501, "invalid"), (500, "failed"), (429, "shed")])
def test_a_route_that_a_server_lacks_is_the_clients_mistake(status, outcome):
    assert UpstreamError(status, b"", {}).outcome == outcome
