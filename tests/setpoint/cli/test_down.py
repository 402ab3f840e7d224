"""A real server with a real link and no workers, crashed in several ways."""

import json
import socket
import subprocess
import sys

import pytest

from setpoint.processes.running import is_running
from tests.support.lab import open_lab, shell
from tests.support.server import NO_WORKERS, Server, answers
from tests.support.waiting import eventually


@pytest.fixture
def lab():
    with open_lab() as lab:
        yield lab


@pytest.fixture
def server(lab, tmp_path):
    shell(lab.sender, "tc qdisc add dev kv0 root handle 7: tbf rate 50mbit burst 32k limit 1m")
    link = {"name": "kv", "interface": "kv0", "netns": lab.sender.netns, "capacity": "100Mbit/s", "takeOver": True}
    with Server(tmp_path, f"{NO_WORKERS}  links: [{json.dumps(link)}]\n") as server:
        assert lab.sender.tree().classes
        yield server


def setpoint(server, *words):
    command = [sys.executable, "-P", "-m", "setpoint", *words, f"--state={server.state}", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def crash(server):
    """The control plane and the link agent. Returns the gateway."""
    agent, gateway = sorted(server.children(), key=lambda child: "engine.gateway" in child.cmdline())
    server.process.kill()
    server.process.wait()
    agent.kill()
    eventually(lambda: not is_running(agent))
    return gateway


def is_as_before(lab):
    return "qdisc tbf 7: root" in shell(lab.sender, "tc qdisc show dev kv0")


def test_down_refuses_a_live_server_and_clears_all_that_a_crashed_one_left(server, lab):
    status, said = setpoint(server, "down")
    assert status == 1 and f"(process {server.process.pid}); send it SIGTERM" in said["error"]
    assert setpoint(server, "backup", str(backup := server.log.with_name("backup.zip")))[0] == 0
    (gateway := crash(server)).suspend()
    assert "setpoint down" in setpoint(server, "restore", str(backup), "--force")[1]["error"]
    status, said = setpoint(server, "down")
    assert (status, said["processes"], said["links"], said["problems"]) == (0, ["gateway"], ["kv"], [])
    assert not is_running(gateway) and is_as_before(lab) and not (server.state / "run").exists()
    assert setpoint(server, "down") == (0, {"processes": [], "links": [], "files": 0, "problems": []})


def test_a_start_that_fails_leaves_serving_alone_and_one_without_the_link_gives_it_back(server, lab):
    gateway = crash(server)
    gone = f"interface: gone0, netns: {lab.sender.netns}, capacity: 1Gbit/s"
    server.cluster_file.write_text(f"{NO_WORKERS}  links: [{{name: kv, {gone}}}]\n")
    failed = subprocess.run(server.command, env=server.env, capture_output=True, text=True)
    assert failed.returncode == 1 and "left running" in failed.stderr
    assert answers(server.inference_url) and is_running(gateway) and is_as_before(lab)
    assert setpoint(server, "down")[1]["processes"] == ["gateway"]


def test_an_inference_port_in_use_is_refused_before_the_old_gateway_is_ended(server):
    gateway = crash(server)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*server.command, f"--inference-port={taken.getsockname()[1]}"]
        failed = subprocess.run(command, env=server.env, capture_output=True, text=True)
    assert failed.returncode == 1 and "can't listen" in failed.stderr and "left running: gateway;" in failed.stderr
    assert answers(server.inference_url) and is_running(gateway)
    assert setpoint(server, "down")[1]["processes"] == ["gateway"]


def test_a_clean_stop_removes_the_tree_of_an_agent_that_has_just_been_killed(server, lab):
    (agent,) = [child for child in server.children() if "enforcers.link.agent" in child.cmdline()]
    server.process.terminate()
    agent.kill()
    assert server.process.wait(120) == 0
    assert is_as_before(lab)


def test_down_makes_no_state_folder(tmp_path):
    done = subprocess.run([sys.executable, "-m", "setpoint", "down", f"--state={tmp_path}/none"], capture_output=True)
    assert done.returncode == 0 and b"nothing was left" in done.stdout and not list(tmp_path.iterdir())
