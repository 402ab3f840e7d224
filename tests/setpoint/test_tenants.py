"""A tenant's budget as its operator sees it, with real processes."""

import sys

import httpx

from setpoint.bench.support import stand_in
from setpoint.bench.support.servers import running
from setpoint.client.rest import Client
from setpoint.processes.machine import free_port
from setpoint.storage import backups
from tests.support.server import TOKEN, Server, document, external_cluster
from tests.support.waiting import eventually


def test_a_spent_budget_is_shown_backed_up_and_outlasts_a_kill_of_every_process(tmp_path):
    port = free_port()
    worker = f"{{name: v0, engine: vllm, url: 'http://127.0.0.1:{port}', price: {{input: 0, output: 1000}}}}"
    with (
        running("the stand-in", [sys.executable, "-P", "-m", stand_in.__name__, port], tmp_path / "log", port),
        Server(tmp_path, external_cluster(worker), env={"HF_HUB_OFFLINE": "1"}) as server,
        Client(server.url, TOKEN) as client,
    ):

        def status(user, **headers):
            body, url = {"prompt": "Hi", "max_tokens": 5, "user": user}, f"{server.inference_url}/v1/completions"
            return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60).status_code

        quota = document("default", "{per: tenant, objectives: [spend <= $0.01/month]}")
        assert "can be evaded" in client.apply(quota).warnings[0]
        assert [status(user) for user in "aaab"] == [200, 200, 429, 200]
        for process in server.children():
            process.kill()
        server.process.kill()
        server.process.wait()
        server.start()
        assert status("a") == 429
        eventually(lambda: client.status().intents[0].objectives[0].observed == 0.01)
        key = server.http.post("/api/v1/keys", json={"name": "acme", "class": "default"}).json()["secret"]
        assert (status("a", Authorization=f"Bearer {key}"), client.apply(quota).warnings) == (200, [])
        shown = client.usage_by_tenant().tenants
        rows = [(each.tenant, each.requests, each.cost, each.budgets[0].left) for each in shown]
        assert rows == [("a", 2, 0.01, 0), ("acme", 1, 0.005, 0.005), ("b", 1, 0.005, 0.005)]
        assert "tenants.db" in backups.create(server.state / "setpoint.db", tmp_path / "backup.zip").files
