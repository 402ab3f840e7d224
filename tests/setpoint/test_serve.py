"""The server as a process: its API, its state, and what a crash leaves."""

import re
import signal
import sqlite3
import subprocess

import httpx
import psutil
import pytest

from setpoint.store import Store, StoreError
from tests.support.server import Server, answers, eventually

CHAT = (
    "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {name: chat}\nspec:\n  objectives:\n    - request_rate <= 5/s\n"
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


def names(server):
    return [intent["name"] for intent in server.http.get("/api/v1/intents").json()["intents"]]


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic test-token", b"Bearer \xff"])
def test_every_api_route_refuses_a_missing_or_wrong_token(shared, header):
    paths = httpx.get(f"{shared.url}/openapi.json", trust_env=False).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path.startswith("/api/")]
    assert len(routes) >= 12
    for method, path in routes:
        response = shared.http.request(method, re.sub(r"{\w+}", "1", path), headers={"Authorization": header})
        assert (path, response.status_code) == (path, 401)


def test_a_bad_file_is_refused_with_its_line_and_changes_nothing(shared):
    bad = CHAT.replace("chat", "fine") + "---\n" + CHAT.replace("request_rate <= 5/s", "ttft p95 <= 1500")
    response = shared.http.post("/api/v1/intents", params={"source": "two.yaml"}, content=bad)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert response.json()["detail"].startswith('two.yaml:13: "ttft p95 <= 1500" has no unit')
    assert "fine" not in names(shared)


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "intents", b"#" * 3 * 2**20, 413),
        ("POST", "translate", b"{", 422),
        ("POST", "translate", b'{"text": "\\ud800"}', 422),
        ("POST", "translate", b"[" * 100_000, 400),
        ("GET", f"plans/{10**30}", None, 422),
        ("GET", "plans/999", None, 404),
        ("GET", "plans?limit=-1", None, 422),
        ("DELETE", "intents/%27%3B--", None, 404),
        ("POST", "plans/latest/rollback", None, 409),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_a_problem(shared, method, path, body, status):
    response = shared.http.request(
        method, f"/api/v1/{path}", content=body, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["status"]) == (status, status)


def test_a_dry_run_shows_the_change_and_applying_twice_makes_it_once(shared):
    file = CHAT.replace("chat", "twice")
    dry = shared.http.post("/api/v1/intents?dry_run=true", content=file).json()
    assert dry["changes"] == [{"target": "gateway", "knob": "classes.twice.max_request_rate", "from": None, "to": 5}]
    assert "twice" not in names(shared)
    first, second = (shared.http.post("/api/v1/intents", content=file).json() for _ in range(2))
    assert (first["created"], first["changes"]) == (["twice"], dry["changes"])
    assert (second["unchanged"], second["changes"]) == (["twice"], [])
    assert 'setpoint_objective_target{intent="twice",metric="request_rate"' in shared.http.get("/metrics").text


def test_events_resume_after_the_last_one_seen(shared):
    for action in ("freeze", "resume"):
        shared.http.post(f"/api/v1/planner/{action}")

    def first_id(after):
        with shared.http.stream("GET", "/api/v1/events", headers={"Last-Event-ID": str(after)}) as stream:
            return next(int(line[4:]) for line in stream.iter_lines() if line.startswith("id: "))

    assert [first_id(0), first_id(1)] == [1, 2]


def test_a_second_server_on_the_same_state_is_refused(shared):
    second = subprocess.run(shared.command, capture_output=True, text=True)
    assert second.returncode == 1
    assert "another `setpoint serve` uses" in second.stderr
    assert answers(shared.inference_url)


def test_serving_outlives_a_killed_control_plane_and_the_next_one_adopts_it(tmp_path):
    with Server(tmp_path) as server:
        server.http.post("/api/v1/intents", content=CHAT).raise_for_status()
        (gateway,) = server.children()
        server.process.kill()
        server.process.wait()
        assert answers(server.inference_url)
        server.start()
        assert names(server) == ["chat"]
        assert server.children() == []
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert is_gone(gateway)


def test_a_dead_gateway_is_restarted_and_ctrl_c_leaves_no_process(tmp_path):
    with Server(tmp_path) as server:
        (first,) = server.children()
        first.kill()
        (second,) = eventually(lambda: set(server.children()) - {first})
        eventually(lambda: answers(server.inference_url))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert is_gone(second)


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    Store(tmp_path / "db").close()
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(StoreError, match="newer Setpoint"):
        Store(tmp_path / "db")
