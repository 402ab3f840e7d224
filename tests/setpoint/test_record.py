"""The record of a real server, whose gateway and control plane are paused, killed and restarted."""

import csv
import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import httpx
import pytest

from setpoint import ApiError, Client
from setpoint.bench.support import stand_in
from setpoint.bench.support.servers import running
from setpoint.cli.app import run
from setpoint.processes.machine import free_port
from setpoint.processes.running import find_running, is_running
from setpoint.storage import backups
from tests.support.server import TOKEN, Server, document, external_cluster
from tests.support.waiting import eventually


class Rig:
    def __init__(self, server, client):
        self.server, self.client = server, client
        self.http = httpx.Client(base_url=server.inference_url, trust_env=False, timeout=120)

    def state(self, name, *objectives):
        self.client.apply(document(name, f"{{window: 24h, objectives: [{', '.join(objectives)}]}}"))

    def ask(self, name, tokens=1, timeout=120):
        """Whether it was answered."""
        body = {"prompt": "Hi", "max_tokens": tokens, "stream": True}
        with suppress(httpx.HTTPError):
            headers = {"X-Setpoint-Class": name}
            return "[DONE]" in self.http.post("/v1/completions", json=body, headers=headers, timeout=timeout).text
        return False

    def served(self, name, count):
        """Returns once the record has them."""
        before = self.of(name).requests
        assert all(self.ask(name) for _ in range(count))
        eventually(lambda: self.of(name).requests == before + count)

    def of(self, name):
        return self.client.report(classes=[name]).classes[0]

    def gateway(self):
        (link,) = self.server.state.glob("**/run/gateway.sock")
        return find_running(link.parent)["gateway"][0]

    def recovered(self):
        eventually(lambda: self.client.workers()[0].up and self.ask("default"))


@contextmanager
def serving(folder):
    port = free_port()
    worker = f"{{name: old, engine: vllm, url: 'http://127.0.0.1:{port}', maxRunning: 64}}"
    with (
        running("the stand-in", [sys.executable, "-P", "-m", stand_in.__name__, port], folder / "log", port),
        Server(folder, external_cluster(worker) + "  planner: {mode: frozen}\n") as server,
        Client(server.url, TOKEN) as client,
    ):
        rig = Rig(server, client)
        rig.recovered()
        yield rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("record")) as rig:
        yield rig


@pytest.fixture
def cli(rig, monkeypatch, capsys):
    monkeypatch.setenv("SETPOINT_TOKEN", TOKEN)

    def call(*words, status=0):
        assert run([*words, f"--url={rig.server.url}"]) == status
        return "".join(capsys.readouterr())

    return call


def test_requests_that_wait_out_a_pause_on_the_socket_count_with_their_wait(rig):
    rig.state("paused", "ttft p80 <= 1s")
    rig.served("paused", 10)
    gateway = rig.gateway()
    with ThreadPoolExecutor(5) as clients:
        gateway.send_signal(signal.SIGSTOP)
        try:
            answers = [clients.submit(rig.ask, "paused") for _ in range(5)]
            assert not rig.ask("paused", timeout=2.5)
        finally:
            gateway.send_signal(signal.SIGCONT)
    found = eventually(lambda: rig.client.intent("paused").objectives[0], lambda found: found.samples >= 15)
    assert all(answer.result() for answer in answers)
    assert found.state == "violated" and found.observed > 1
    assert eventually(lambda: rig.of("paused").requests == 16) and rig.of("paused").failed == 1
    assert "paused" in [each.cause for each in rig.client.report().outages]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_streams_of_a_lost_gateway_count_as_failed_and_its_outage_is_charged(rig, number):
    name = number.name.lower()
    rig.state(name, "error_rate <= 1%")
    rig.served(name, 20)
    with ThreadPoolExecutor(3) as clients:
        streams = [clients.submit(rig.ask, name, 2000) for _ in range(3)]
        eventually(lambda: any(each.name == name and each.running == 3 for each in rig.client.workers()[0].classes))
        rig.gateway().send_signal(number)
    assert not any(stream.result() for stream in streams)
    own = eventually(lambda: rig.of(name), lambda own: own.failed)
    outage = rig.client.report(classes=[name]).outages[-1]
    assert (own.requests, own.failed, outage.cause, outage.cut) == (23, 3, "lost", {name: 3})
    assert outage.estimated == {name: own.estimated}
    assert eventually(lambda: rig.client.intent(name).state == "violated")
    rig.recovered()


def test_a_gateway_that_is_replaced_under_load_fails_no_request_and_loses_no_count(rig):
    rig.state("replaced", "error_rate <= 1%")
    rig.served("replaced", 10)
    old, done = rig.gateway(), threading.Event()

    def keep_asking():
        return [rig.ask("replaced", 5) for _ in takewhile(lambda _: not done.is_set(), range(5000))]

    with ThreadPoolExecutor(3) as clients:
        loops = [clients.submit(keep_asking) for _ in range(3)]
        try:
            old.terminate()
            eventually(lambda: not is_running(old))
            assert rig.ask("replaced")
        finally:
            done.set()
    answers = [answer for loop in loops for answer in loop.result()]
    assert answers and all(answers)
    own = eventually(lambda: rig.of("replaced"), lambda own: own.requests >= 11 + len(answers))
    assert (own.requests, own.failed, own.estimated) == (11 + len(answers), 0, 0)


def test_windows_and_usage_go_on_after_a_kill_a_restart_and_a_restore(tmp_path):
    with serving(tmp_path) as rig:
        server = rig.server

        def counted():
            requests = {each.traffic_class: each.requests for each in rig.client.usage().classes}["chat"]
            return requests, rig.client.intent("chat").objectives[0].samples

        rig.state("chat", "error_rate <= 1%")
        rig.served("chat", 12)
        server.children()
        server.process.kill()
        server.process.wait()
        assert all(rig.ask("chat") for _ in range(5))
        server.start()
        eventually(counted, lambda counts: counts == (17, 17))
        assert all(rig.ask("chat") for _ in range(3))  # too late for any report but the gateway's last
        server.restart()
        eventually(counted, lambda counts: counts == (20, 20))
        assert [(each.cause, each.charged) for each in rig.client.report().outages] == [("stopped", False)]
        stored = backups.create(server.state / "setpoint.db", tmp_path / "backup.zip")
        server.process.terminate()
        server.process.wait()
        assert backups.restore(tmp_path / "backup.zip", server.state)[0] == stored
        server.start()
        eventually(lambda: rig.client.report().outages[-1].cause == "restored")
        assert (counted(), rig.client.intent("chat").state) == ((20, 20), "met")


def test_the_report_as_text_json_and_csv(rig, cli):
    rig.state("shown", "error_rate <= 1%", "e2e p50 <= 30s")
    rig.served("shown", 3)
    eventually(lambda: rig.client.intent("shown").objectives[0].samples_needed == 7)
    assert "To judge shown, its window needs 7 more samples: send requests to port" in cli("status")
    rig.served("shown", 9)
    assert "met" in cli("wait", "shown", "--for", "recovering")
    (own,) = json.loads(cli("report", "--class", "Shown", "--json"))["classes"]
    assert (own["class"], own["requests"], own["failed"]) == ("shown", 12, 0)
    assert [(each["attainment"], each["error_budget"]) for each in own["objectives"]] == [(1, 1), (1, 1)]
    rows = list(csv.DictReader(cli("report", "--since=30d", "--class=shown", "--csv").splitlines()))
    assert [(row["requests"], row["metric"], row["state"]) for row in rows] == [
        ("12", "error_rate", "met"),
        ("12", "e2e", "met"),
    ]
    text = cli("report", "--since", "1h", "--class", "shown")
    for words in ("e2e p50 <= 30s", "100%", "█", "Each sign is 1m", "#1 (intent, confirmed) Applied"):
        assert words in text
    assert rig.client.report(until="1h", classes=["shown"]).classes[0].requests == 0
    burn = 'setpoint_objective_burn_rate{intent="shown",metric="error_rate",op="<=",over="1h",stat=""} 0.0'
    assert burn in rig.server.http.get("/metrics").text


@pytest.mark.parametrize(
    ("command", "key"), [("history", "plans"), ("events", "events"), ("audit", "entries"), ("usage", "classes")]
)
def test_lists_take_a_duration_or_a_time(rig, cli, command, key):
    rig.state(command, "request_rate <= 99/s")
    rig.served(command, 1)
    hour_ago = datetime.now() - timedelta(hours=1)
    everything = json.loads(cli(command, "--json"))[key]
    assert len(json.loads(cli(command, "--since=1h", "--json"))[key]) >= len(everything) > 0
    assert json.loads(cli(command, f"--since={hour_ago:%Y-%m-%d %H:%M}", "--json"))[key]
    assert (
        json.loads(cli(command, "--since=2d", f"--until={hour_ago.astimezone(UTC).isoformat()}", "--json"))[key] == []
    )
    assert "neither a duration nor a time" in cli(command, "--since=yesterday", status=2)
    assert "is not before" in cli(command, "--since=1h", "--until=2h", status=2)


def test_the_future_and_what_can_be_no_class_are_refused(rig):
    for ask in (rig.client.report, rig.client.usage):
        with pytest.raises(ApiError, match="in the future"):
            ask(datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(ApiError, match="=1"):
        rig.client.report(classes=["=1+1"])


def test_a_dry_run_shows_the_target_and_says_when_it_will_be_missed(rig, cli, tmp_path):
    rig.state("tried", "e2e p95 <= 60s")
    rig.served("tried", 5)
    eventually(lambda: rig.client.apply(rig.client.manifest("tried").yaml, dry_run=True).targets.get("tried e2e p95"))
    lines = []
    for target in ("60s", "1us"):
        (tmp_path / "tried.yaml").write_text(document("tried", f"{{objectives: [e2e p95 <= {target}]}}"))
        lines += [line for line in cli("plan", "-f", str(tmp_path / "tried.yaml")).splitlines() if "tried e2e" in line]
    assert lines[0].endswith("; target <= 60s")
    assert lines[1].endswith("; target <= 1us will be missed, unless the planner finds a remedy")
