"""Two real workers on a tiny model, from the cluster file to `usage` and a recorded trace."""

import csv
import io

import httpx
import pytest

from tests.support.server import TOKEN, Server
from tests.support.waiting import eventually
from tests.support.workers import prompt, write_tiny_model

CLUSTER = """
apiVersion: setpoint/v1
kind: Cluster
spec:
  model: {model}
  costPerHour: 3600
  workers: [{{name: a, device: cpu, deviceTier: 8MiB}}, {{name: b, device: cpu, deviceTier: 8MiB}}]
  planner: {{mode: frozen}}
  pin: {{hostTierBytes: 2MB, disk_tier_bytes: 16 MiB}}
  diskTierPath: {folder}/blocks
  recordTrace: {folder}/trace.jsonl
"""
BLOCK_BYTES = 16 * 2 * 2 * 64 * 4  # tokens, layers, k and v, one head's width, fp32


def test_usage_and_the_recorded_trace_agree_with_what_the_clients_were_told(tmp_path, cli, write, monkeypatch):
    (tmp_path / "model").mkdir()
    with Server(tmp_path, CLUSTER.format(model=write_tiny_model(tmp_path / "model"), folder=tmp_path)) as server:
        monkeypatch.setenv("SETPOINT_URL", server.url)
        monkeypatch.setenv("SETPOINT_TOKEN", TOKEN)
        assert "No class has had traffic yet" in cli("usage").out
        assert cli("apply", "-f", write("agents.yaml", "agents", "{priority: high}")).status == 0
        cached = []
        for name, seed in [("agents", 0), ("agents", 1), ("agents", 0), ("agents", 1), ("other", 2)]:
            body, headers = (
                {"prompt": prompt(100, seed), "max_tokens": 3, "ignore_eos": True},
                {"X-Setpoint-Class": name},
            )
            answer = httpx.post(f"{server.inference_url}/v1/completions", json=body, headers=headers, trust_env=False)
            cached.append(answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"])
        assert cached == [0, 0, 96, 96, 0]

        def settled():
            classes = cli("usage", "--json").json["classes"]
            return [(each["requests"], each["disk_bytes"] // BLOCK_BYTES) for each in classes] == [(4, 12), (1, 6)]

        eventually(settled)
        tenant = {"tenant": "(anonymous)", "requests": 5, "prompt_tokens": 500, "output_tokens": 15, "cost": None}
        eventually(lambda: tenant.items() <= cli("usage", "--by", "tenant", "--json").json["tenants"][0].items())
        assert "agents, default" in cli("usage", "--by", "tenant").out
        assert cli("usage", "--by", "tenant", "--csv").out.splitlines()[1] == "(anonymous),5,500,15,"
        usage, printed, rows = cli("usage", "--json").json, cli("usage").out, cli("usage", "--csv").out
    agents, default = usage["classes"]
    assert (agents["class"], agents["cache_hit_rate"], agents["output_tokens"]) == ("agents", 0.48, 12)
    assert (agents["device_bytes"], agents["offloaded_bytes"]) == (12 * BLOCK_BYTES, 12 * BLOCK_BYTES)
    assert agents["avoided_s"] > 0 == default["avoided_s"]
    assert agents["curve"][-1] == {"bytes": 2 * 8 * BLOCK_BYTES, "hit_rate": 0.48}
    assert agents["cost_usd"] + default["cost_usd"] == pytest.approx(usage["seconds"])
    assert [each["capacity_bytes"] for each in usage["tiers"][:3]] == [
        2**23,
        2_000_000 // BLOCK_BYTES * BLOCK_BYTES,
        2**24,
    ]
    assert "48.0%" in printed
    assert [(row["class"], row["cached_tokens"]) for row in csv.DictReader(io.StringIO(rows))] == [
        ("agents", "192"),
        ("default", "0"),
    ]
    assert len(list((tmp_path / "blocks").glob("[ab]/*/*.kv"))) == 18
    capacity = cli("capacity", tmp_path / "trace.jsonl", "--blocks", "6,12", "--json").json
    assert ([each["hit_rate"] for each in capacity["curve"]], capacity["block_tokens"]) == ([0, 0.4], 16)
    assert capacity["geometry"]["output_tokens"]["max"] == 3


def test_two_forms_at_once_are_bad_usage(cli):
    assert cli("usage", "--csv", "--json").status == 2
