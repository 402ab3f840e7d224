"""The console through the real client, against a real server with no workers."""

import json

import pytest

from setpoint.bench.console import TASKS, main
from setpoint.client.rest import Client
from tests.support.server import TOKEN, Server
from tests.tui.driver import running
from tests.tui.stand_in import YAML

END_OF_THE_TARGET = ["down"] * 20 + ["up", "end", "left", "left"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, TOKEN) as client:
        client.apply(YAML, prune=True)
        yield client


def targets(client):
    return {intent.name: intent.objectives[0].value for intent in client.status().intents}


async def test_an_intent_is_edited_and_deleted_and_another_written(client):
    async with running(client) as console:
        console.type("2")
        await console.sees("<= 800ms", "e edit")
        console.type("e")
        await console.sees("✓ valid")
        console.type(*END_OF_THE_TARGET, "backspace")
        await console.sees("<= 80ms")
        console.type("ctrl+s")
        await console.sees("changed chat", "the cluster has no workers")
        assert targets(client) == {"chat": 0.8}
        console.type("y")
        await console.sees("Done: changed chat", "<= 80ms")
        console.type("n")
        await console.sees("New intents", "has no name")
        console.type("down", "down", "down", "end", *"voice")
        await console.sees("✓ valid")
        console.type("ctrl+s")
        await console.sees("created voice")
        console.type("y")
        await console.sees("Done: created voice", "^d delete")
        assert targets(client) == {"chat": 0.08, "voice": 1}
        console.type("ctrl+d")
        await console.sees("Delete this intent?")
        console.type("y")
        await console.sees("Done: deleted chat")
        assert targets(client) == {"voice": 1}


async def test_an_edit_does_not_overwrite_a_colleagues(client):
    async with running(client) as console:
        await console.sees("e edit")
        console.type("e")
        await console.sees("✓ valid")
        console.type(*END_OF_THE_TARGET, "backspace")
        await console.sees("<= 80ms")
        console.type("ctrl+s")
        await console.sees("Apply this?")
        client.apply(YAML.replace("800ms", "2s"))
        console.type("y")
        await console.sees("✗", "changed", "<= 80ms", without=["Apply this?"])
        assert targets(client) == {"chat": 2}


async def test_a_viewers_token_sees_every_view_and_is_read_only(server, client):
    with Client(server.url, client.create_token("watcher", "viewer").secret) as viewer:
        async with running(viewer) as console:
            await console.sees("read-only", "chat ttft p95 <= 800ms")
            for key, words in (("3", "plan"), ("4", "has no workers"), ("5", "has no links"), ("6", "message")):
                console.type(key)
                await console.sees(words, without=["Loading", "FAILED"])
            console.type("7")
            await console.sees("No class has had traffic")
            console.type("8")
            await console.sees("FAILED", "no workers")


def test_the_benchmark_times_every_task(capsys, monkeypatch):
    monkeypatch.setattr("setpoint.bench.console.WATCHED_S", 0.1)
    main(intents=3, keys=2, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert list(result["keys"]) == list(TASKS)
    assert all(0 < times["p50_s"] <= times["max_s"] for times in result["keys"].values())
