"""The server as a process: its API, its state, and what a crash leaves."""

import signal
import subprocess

import httpx
import psutil
import pytest

from setpoint.serve import stop_on_signals
from tests.support.server import Server, answers
from tests.support.waiting import eventually

CHAT = (
    "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {name: chat}\nspec:\n  objectives:\n    - request_rate <= 5/s\n"
)


def names(server):
    return [intent["name"] for intent in server.http.get("/api/v1/intents").json()["intents"]]


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_second_server_on_the_same_state_is_refused_before_it_says_anything_else(plain_server):
    with_a_worker = [word for word in plain_server.command if word not in ("-f", str(plain_server.cluster_file))]
    second = subprocess.run(with_a_worker, capture_output=True, text=True)
    assert second.returncode == 1
    assert second.stderr.startswith("error: another `setpoint serve` uses")
    assert answers(plain_server.inference_url)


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


def test_the_port_stays_open_for_a_control_plane_that_adopted_the_gateway_and_shuts_with_it(tmp_path):
    with Server(tmp_path) as server:
        (gateway,) = server.children()
        server.process.kill()
        server.process.wait()
        server.start()
        gateway.kill()
        eventually(lambda: is_gone(gateway))
        assert httpx.get(f"{server.inference_url}/v1/models", trust_env=False, timeout=60).is_success
    with pytest.raises(httpx.ConnectError):
        httpx.get(server.inference_url, trust_env=False)


def test_a_dead_gateway_is_restarted_and_ctrl_c_leaves_no_process(tmp_path):
    with Server(tmp_path) as server:
        (first,) = server.children()
        first.kill()
        eventually(lambda: is_gone(first))
        assert httpx.get(f"{server.inference_url}/v1/models", trust_env=False, timeout=60).is_success  # it waits
        (second,) = eventually(lambda: set(server.children()) - {first})
        eventually(lambda: answers(server.inference_url))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert is_gone(second)


def test_after_the_first_signal_no_other_interrupts_and_a_new_process_can_still_be_ended():
    with stop_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGINT)
        late = subprocess.Popen(["sleep", "10"])
        late.terminate()
        assert late.wait() == -signal.SIGTERM
