"""The commands against a real `setpoint serve`, which has no workers and so loads no model."""

import json
import subprocess
import sys

import pytest

from setpoint import Client
from tests.support.server import Server

SENTENCE = "Keep p95 TTFT for chat under 800 ms"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """It makes its own token, which the commands find in its state folder."""
    with Server(tmp_path_factory.mktemp("server"), env={"SETPOINT_TOKEN": ""}) as server:
        yield server


@pytest.fixture
def server(running, cli, monkeypatch):
    monkeypatch.setenv("SETPOINT_URL", running.url)
    monkeypatch.setenv("SETPOINT_STATE", str(running.state))
    yield running
    with Client(running.url, (running.state / "token").read_text().strip()) as client:
        for intent in client.status().intents:
            client.delete(intent.name)


def names(cli):
    return [intent["name"] for intent in cli("status", "--json").json["intents"]]


def test_an_intent_is_planned_applied_explained_and_deleted(server, cli, write):
    write("chat.yaml", "chat", "{priority: high, objectives: [ttft p95 <= 800ms, request_rate <= 5/s]}")
    assert "chat would be created" in cli("plan", "-f", "chat.yaml").out and names(cli) == []
    assert cli("apply", "-f", "chat.yaml", "--json").json["created"] == ["chat"]
    assert cli("apply", "-f", "chat.yaml").out == "chat unchanged\n"

    (status,) = cli("status", "--json").json["intents"]
    assert status.keys() >= {"class", "state", "reason", "generation", "observedGeneration", "conditions"}
    assert "<= 800ms" in cli("status").out
    assert cli("wait", "chat", "--for", "unknown").status == 0
    late = cli("wait", "chat", "--timeout", "10ms", "--json")
    assert (late.status, late.json["state"]) == (1, "unknown")

    plan = cli("history", "--json").json["plans"][-1]
    assert plan["proposed_by"] == "stated" and plan["changes"][0].keys() == {"target", "knob", "from", "to"}
    assert f"#{plan['id']}" in cli("history").out and plan["rationale"] in cli("explain", plan["id"]).out
    assert (cli("approve", plan["id"]).status, cli("rollback").status, cli("explain", 999).status) == (1, 1, 2)
    assert "only a pending plan can be rejected" in cli("reject", plan["id"]).err

    assert cli("delete", "chat").out.startswith("chat deleted\n")
    assert (cli("delete", "chat").status, cli("wait", "chat").status, names(cli)) == (2, 2, [])


def test_a_folder_is_stored_whole_or_not_at_all(server, cli, write):
    write("all/a.yaml", "a"), write("all/b.yaml", "b", "{objectives: [tfft <= 1s]}")
    ran = cli("apply", "-f", "all")
    assert (ran.status, names(cli)) == (2, []) and "all/b.yaml:4:" in ran.err
    assert "all/b.yaml:4:" in cli("apply", "-f", "all/b.yaml").err
    write("all/b.yaml", "b")
    assert (cli("apply", "-f", "all").status, names(cli)) == (0, ["a", "b"])


def test_prune_makes_a_folder_the_whole_truth(server, cli, write):
    write("all/a.yaml", "a"), cli("apply", "-f", write("old.yaml", "old"))
    assert "old would be deleted" in cli("plan", "-f", "all", "--prune").out and names(cli) == ["old"]
    assert (cli("apply", "-f", "-", "--prune", stdin="# nothing\n").status, names(cli)) == (2, ["old"])
    assert (cli("apply", "-f", "all", "--prune", "--json").json["deleted"], names(cli)) == (["old"], ["a"])


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_what_get_prints_applies_again_unchanged(server, cli, write, form):
    assert cli("get", "-o", form).out == {"yaml": "", "json": "[]\n"}[form]
    write("all/a.yaml", "'007'", "{when: 22:00-6:00, days: weekends, window: 90s, objectives: [request_rate <= 7/min]}")
    write("all/b.yaml", "chat", f"{{text: {SENTENCE}}}")
    cli("apply", "-f", "all")
    for asked, expected in ([], ["007", "chat"]), (["intents", "Chat"], ["chat"]), (["chat", "007"], ["chat", "007"]):
        printed = cli("get", *asked, "-o", form).out
        assert cli("apply", "-f", "-", "--json", stdin=printed).json["unchanged"] == expected
    assert cli("get", "nobody").status == 2


def test_get_prints_more_than_one_file_may_hold_and_each_intent_once(server, cli, write, monkeypatch):
    cli("apply", "-f", write("chat.yaml", "chat"))
    monkeypatch.setattr("intent.files.tree.MAX_NODES", 5)
    (printed,) = cli("get", "chat", "Chat", "--json").json
    assert printed == cli("get", "--json").json[0]
    assert printed["spec"] == {"class": "chat", "objectives": ["ttft p95 <= 800ms"]}


def test_the_shell_completes_commands_and_intents(server, cli, write, monkeypatch):
    cli("apply", "-f", write("chat.yaml", "chat"))
    monkeypatch.setenv("_SETPOINT_COMPLETE", "complete_bash")
    for line, expected in ("setpoint rol", "rollback"), ("setpoint wait c", "chat"), ("setpoint key re", "revoke"):
        monkeypatch.setenv("COMP_WORDS", line), monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        assert subprocess.check_output([sys.executable, "-P", "-m", "setpoint"], text=True).split() == [expected]


def test_a_sentence_is_applied_only_once_it_is_confirmed(server, cli):
    unasked = cli("apply", SENTENCE, stdin="y\n")
    assert unasked.status == 1 and "800" in unasked.err and "--yes" in unasked.err
    assert cli("apply", SENTENCE, stdin="\n", terminal=True).status == 1
    assert (cli("apply", "make it better", "--yes").status, names(cli)) == (2, [])
    assert cli("apply", SENTENCE, "--json", stdin="y\n", terminal=True).json["created"] == ["chat"]


def test_what_translate_prints_can_be_applied(server, cli):
    assert cli("apply", "-f", "-", stdin=cli("translate", SENTENCE).out).status == 0
    assert cli("status", "--json").json["intents"][0]["objectives"][0]["value"] == 0.8
    each = cli("translate", "--each", "-", "--json", stdin=json.dumps([SENTENCE, "make it better"])).json
    assert [sorted(answer) for answer in each] == [["assumptions", "intents"], ["question"]]


def test_freeze_and_resume_change_the_mode(server, cli):
    assert cli("freeze", "--json").json == {"mode": "frozen"} and "frozen" in cli("status").out
    assert cli("resume", "--json").json == {"mode": "auto"}


def test_a_wrong_or_missing_token_is_explained(server, cli, monkeypatch):
    ran = cli("status", "--state", "elsewhere")
    assert ran.status == 1 and "there is no token in elsewhere/token" in ran.err
    monkeypatch.setenv("SETPOINT_TOKEN", "not-the-token")
    ran = cli("status")
    assert ran.status == 1 and "refused the token in SETPOINT_TOKEN" in ran.err and "not-the-token" not in ran.err


def test_replay_reports_its_scale_and_what_the_gateway_refused(server, cli, tmp_path):
    rows = [{"timestamp": at, "input_length": 1024, "output_length": 32, "hash_ids": [1, 2]} for at in (0, 10, 20)]
    (tmp_path / "trace.jsonl").write_text(json.dumps(rows))
    ran = cli("replay", "trace.jsonl", "--speed", 2, "--limit", 2, "--inference-url", server.inference_url, "--json")
    assert (ran.status, ran.json["scale"]) == (1, {"prompt": 0.25, "output": 0.5, "speed": 2})
    assert [(error[:8], count) for error, count in ran.json["errors"].items()] == [("HTTP 503", 2)]
