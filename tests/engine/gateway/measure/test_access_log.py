"""Request ids and the access log."""

import json

import pytest

from engine.gateway.admission.keys import KeyStore
from engine.messages import Output
from tests.support.waiting import until

PHASES = ("queue_s", "prefill_s", "transfer_s", "decode_s")


@pytest.fixture
def logged(tmp_path, monkeypatch):
    monkeypatch.setattr("engine.gateway.measure.access_log._FLUSH_S", 0.01)
    file = tmp_path / "access.log"

    async def logged(count):
        await until(lambda: file.exists() and file.read_text().count("\n") >= count)
        return [json.loads(line) for line in file.read_text().splitlines()]

    return logged


async def test_every_answer_has_an_id_of_its_own_or_the_clients(rig):
    rig.says("Yes.")
    answers = [await rig.post(), await rig.post(stream=True), await rig.post(max_tokens=0)]
    answers += [await rig.http.get(path) for path in ("/health", "/nowhere", "/v1/completions")]
    answers.append(await rig.http.get("/health", headers={"Expect": "wonders"}))
    assert [each.status for each in answers] == [200, 200, 400, 200, 404, 405, 417]
    assert len({each.headers["X-Request-Id"] for each in answers}) == len(answers)
    for given, is_kept in ("trace-1.a", True), ('say "hi"', False), ("x" * 129, False):
        answer = await rig.http.get("/health", headers={"X-Request-Id": given})
        assert (answer.headers["X-Request-Id"] == given) is is_kept


async def test_a_line_tells_who_and_how_long_and_holds_no_secret(logged, start, publish, tmp_path):
    publish(hunter2="chat")
    rig = await start("both", keys=KeyStore(tmp_path / "keys.json"), state=tmp_path)
    await rig.configure(chat={})
    rig.worker.answer = []
    rig.worker.play = lambda submit: rig.worker.send(
        Output(submit.id, rig.ids("Swordfish"), finish="stop", cached_tokens=16, prefill_s=0.0001)
    )
    key = {"x-api-key": "hunter2"}
    answer = await rig.http.post("/v1/responses", json={"input": "Rosebud"}, headers=key)
    response = await answer.json()
    await rig.http.get("/health")
    for path in f"/v1/responses/{response['id']}", f"/v1/response/{response['id']}":
        await rig.http.get(path, headers=key)
    await rig.post()
    served, *others = await logged(4)
    expected = {"id": answer.headers["X-Request-Id"], "status": 200, "class": "chat", "worker": "w0"}
    expected |= {"outcome": "completed", "cached_tokens": 16, "prefill_s": 0.0001}
    expected |= {"prompt_tokens": len(rig.worker.submits[0].prompt), "output_tokens": len(rig.ids("Swordfish"))}
    assert expected.items() <= served.items() and served["tenant"]
    assert served["queue_s"] > 0 and sum(served[name] for name in PHASES) <= served["total_s"]
    routes = [("GET /v1/responses/{id}", 200), ("GET (unknown)", 404), ("POST /v1/completions", 401)]
    assert [(each["route"], each["status"]) for each in others] == routes
    text = (tmp_path / "access.log").read_text()
    assert not [secret for secret in ("hunter2", "Rosebud", "Swordfish", response["id"]) if secret in text]


async def test_a_client_that_leaves_is_logged_too(logged, rig):
    waiting = rig.begin()
    await rig.worker.submitted()
    waiting.cancel()
    (line,) = await logged(1)
    assert (line["status"], line["outcome"], line["output_tokens"]) == (499, "hung_up", 0)
