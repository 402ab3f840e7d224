"""Tenants, through a gateway's port."""

import hashlib
import json

from engine.gateway.admission.keys import KeyStore
from engine.messages import Output
from tests.support.waiting import until


async def test_a_tenant_is_named_by_a_header_or_else_the_body_and_shares_the_cache_as_before(rig):
    rig.says("ok")
    cases = [
        ({"X-Setpoint-Tenant": "a", "x-llm-d-inference-fairness-id": "b"}, "a"),
        ({"x-llm-d-inference-fairness-id": "b"}, "b"),
        ({}, "c"),
    ]
    for headers, _ in cases:
        await rig.http.post("/v1/completions", json={"prompt": "a", "user": "c"}, headers=headers)
    assert [(each.fairness_id, each.tenant) for each in rig.worker.submits] == [(name, "") for _, name in cases]
    assert "tenant" not in await (await rig.http.get("/metrics")).text()


async def test_a_key_decides_the_tenant(start, tmp_path):
    named, unnamed = (hashlib.sha256(key).hexdigest() for key in (b"one", b"two"))
    ring = {"required": True, "classes": {named: "default", unnamed: "default"}, "names": {named: "acme"}}
    (tmp_path / "keys.json").write_text(json.dumps(ring))
    rig = await start("both", keys=KeyStore(tmp_path / "keys.json"))
    rig.says("ok")
    for key in "one", "two":
        headers = {"Authorization": f"Bearer {key}", "X-Setpoint-Tenant": "other"}
        await rig.http.post("/v1/completions", json={"prompt": "a", "user": "other"}, headers=headers)
    assert [each.fairness_id for each in rig.worker.submits] == ["acme", unnamed[:16]]


async def test_a_spent_budget_gives_a_429_that_counts_as_limited(rig):
    rig.says("ok")
    await rig.configure(default={"each_tenant": {"budgets": [{"metric": "tokens", "limit": 4, "period": "month"}]}})
    responses = [await rig.post(user=user) for user in "aab"]
    assert [each.status for each in responses] == [200, 429, 200]
    assert "4 tokens in each month" in (await responses[1].json())["error"]["message"]
    assert int(responses[1].headers["Retry-After"]) >= 1
    totals = await rig.totals()
    assert (totals["arrived"], totals["limited"], totals["completed"]) == (3, 1, 2)


async def test_an_open_request_is_charged_as_it_goes(rig):
    rig.worker.answer = rig.ids("one two three")
    await rig.configure(default={"budgets": [{"metric": "tokens", "limit": 1000, "period": "month"}]})
    await rig.post(prompt=[5] * 10, max_tokens=100, stream=True)
    await until(lambda: rig.gateway.report().levels == {"default": {"class/tokens/month/UTC": 13}})


async def test_a_tenants_output_is_paced_apart_from_the_others(rig):
    rig.says("one two three")
    await rig.configure(default={"each_tenant": {"max_token_rate": 0.001}})
    streams = [await rig.post(tenant=tenant, stream=True) for tenant in "ab"]  # each begins with its first token
    assert (await rig.totals())["output_tokens"] == 2
    assert (await rig.post(tenant="a")).status == 429
    await rig.configure()
    assert [b" three" in await each.read() for each in streams] == [True, True]


async def test_a_tenant_pays_for_the_workers_time_also_if_it_hangs_up_in_prefill(rig):
    await rig.configure(default={"each_tenant": {"max_engine_share": 0.01}})
    pending = rig.begin(tenant="a")
    submit = await rig.worker.submitted()
    assert submit.is_timed
    rig.worker.send(Output(submit.id, busy_s=30.0))
    await rig.report()  # by now the gateway has read it
    pending.cancel()
    await until(lambda: rig.worker.aborted)
    refused = await rig.post(tenant="a")
    assert "1% of the engines' time (engine_share)" in (await refused.json())["error"]["message"]
    assert int(refused.headers["Retry-After"]) > 2000
