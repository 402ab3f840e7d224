import json

import pytest

from setpoint import ApiError
from tests.support.server import document
from tests.support.waiting import eventually


def names(client):
    return [intent.name for intent in client.status().intents]


def test_a_bad_file_is_refused_with_its_line_and_changes_nothing(plain_server, admin):
    bad = document("fine") + "---\n" + document("chat", "{objectives: [ttft p95 <= 1500]}")
    response = plain_server.http.post("/api/v1/intents", params={"source": "two.yaml"}, content=bad)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert response.json()["detail"].startswith('two.yaml:9: "ttft p95 <= 1500" has no unit')
    with pytest.raises(ApiError) as refused:
        admin.apply(bad)
    assert refused.value.line == 9 and refused.value.cause.startswith('"ttft p95 <= 1500" has no unit')
    assert names(admin) == []


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "intents", b"#" * 3 * 2**20, 413),
        ("POST", "intents?prune=true", b"", 422),
        ("POST", "intents?prune=true&delete=a", b"", 422),
        ("POST", "intents?delete=nobody", b"", 404),
        ("PUT", "intents/one", document("another"), 422),
        ("POST", "translate", b"{", 422),
        ("POST", "translate", b'{"text": "\\ud800"}', 422),
        ("POST", "translate", b'{"text": "chat", "answer": "ttft"}', 422),
        ("POST", "translate", b"[" * 100_000, 400),
        ("POST", "corrections", json.dumps({"text": "chat", "yaml": document("a", "{text: quick}")}), 422),
        ("POST", "keys", b'{"name": "a", "class": "setpoint-planner"}', 422),
        ("GET", f"plans/{10**30}", None, 422),
        ("GET", "plans/999999", None, 404),
        ("GET", "plans?limit=-1", None, 422),
        ("GET", "nothing", None, 404),
        ("PATCH", "intents", None, 405),
        ("DELETE", "intents/%27%3B--", None, 404),
        ("POST", "plans/latest/rollback", None, 409),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_a_problem(plain_server, method, path, body, status):
    headers = {"Content-Type": "application/json"}
    response = plain_server.http.request(method, f"/api/v1/{path}", content=body, headers=headers)
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"


def test_a_dry_run_shows_the_change_and_applying_twice_makes_it_once(admin):
    dry = admin.apply(document("twice"), dry_run=True)
    change = {"target": "gateway", "knob": "classes.twice.max_request_rate", "from": None, "to": 5}
    assert (dry.model_dump()["changes"], names(admin)) == ([change], [])
    first, second = admin.apply(document("twice")), admin.apply(document("twice"))
    assert (first.created, first.changes) == (["twice"], dry.changes)
    assert (second.unchanged, second.changes) == (["twice"], [])


def test_json_is_read_as_yaml_is(plain_server, admin):
    spec = {"objectives": [{"metric": "request_rate", "op": "<=", "value": 5}]}
    body = {"apiVersion": "setpoint/v1", "kind": "Intent", "metadata": {"name": "chat"}, "spec": spec}
    assert plain_server.http.put("/api/v1/intents/chat", json=body).json()["created"] == ["chat"]
    assert admin.apply(document("chat")).unchanged == ["chat"]
    assert admin.apply(plain_server.http.get("/api/v1/manifests").content).unchanged == ["chat"]


def test_a_wrong_method_is_told_all_the_right_ones(plain_server):
    assert plain_server.http.patch("/api/v1/intents/chat").headers["Allow"] == "DELETE, GET, PUT"


def test_pruning_and_deleting_are_one_step_with_storing(admin):
    admin.apply(document("a", "{class: chat, priority: high}") + "---\n" + document("b"))
    contrary = document("c", "{class: chat, priority: low}")
    with pytest.raises(ApiError, match="priorit"):
        admin.apply(contrary, delete=["b"])
    assert (admin.apply(contrary, prune=True, dry_run=True).deleted, names(admin)) == (["a", "b"], ["a", "b"])
    assert (admin.apply(contrary, delete=["A"]).deleted, names(admin)) == (["a"], ["b", "c"])
    assert (admin.apply(contrary, prune=True).deleted, names(admin)) == (["b"], ["c"])


def test_an_edit_of_an_outdated_intent_is_refused(plain_server, admin):
    admin.apply(document("chat"))
    seen, all_seen = admin.manifest("chat"), admin.manifest()
    assert plain_server.http.get("/api/v1/intents/chat").headers["ETag"] == seen.etag
    admin.apply(document("other"))
    assert admin.replace("chat", seen.yaml.replace("5/s", "6/s"), seen.etag).changed == ["chat"]
    for stale in (
        lambda: admin.replace("chat", seen.yaml, seen.etag),
        lambda: admin.apply(seen.yaml, if_match=all_seen.etag),
        lambda: admin.replace("new", document("new"), "*"),
    ):
        with pytest.raises(ApiError) as refused:
            stale()
        assert refused.value.status == 412
    assert plain_server.http.delete("/api/v1/intents/chat", headers={"If-Match": seen.etag}).status_code == 412
    assert (names(admin), admin.intent("chat").objectives[0].value) == (["chat", "other"], 6)


@pytest.mark.parametrize(
    ("path", "key"), [("intents", "intents"), ("plans", "plans"), ("events/recent", "events"), ("audit", "entries")]
)
def test_following_the_links_yields_every_item_once(plain_server, admin, path, key):
    for name in "abcde":
        admin.apply(document(name))

    def ids(response):
        return [item.get("id", item.get("name")) for item in response.json()[key]]

    whole = ids(plain_server.http.get(f"/api/v1/{path}?limit=1000"))
    pages = [plain_server.http.get(f"/api/v1/{path}?limit={len(whole) // 2}")]
    while "next" in pages[-1].links:
        pages.append(plain_server.http.get(pages[-1].links["next"]["url"]))
    walked = sorted(number for page in pages for number in ids(page))
    assert walked[: len(whole)] == whole and len(walked) == len(set(walked)) and len(pages) >= 2


def test_events_resume_after_the_last_one_seen(admin):
    admin.freeze(), admin.resume()
    frozen, resumed = admin.events(limit=2)
    assert (frozen.message, admin.events(after=frozen.id)) == ("the planner is now in mode frozen", [resumed])
    stream = admin.follow(frozen.id)
    assert next(stream) == resumed
    admin.freeze()
    assert next(stream).id == resumed.id + 1
    stream.close()


def test_series_can_be_asked_for_by_intent(admin):
    admin.apply(document("a") + "---\n" + document("b"))
    eventually(lambda: {series.intent for series in admin.series()} == {"a", "b"})
    assert [series.intent for series in admin.series(intents=["B"])] == ["b"]
