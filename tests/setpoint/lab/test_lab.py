import os
import socket
import subprocess
import sys

import pytest

from setpoint.processes.namespaces import in_netns
from tests.support.lab import open_lab
from tests.support.waiting import eventually


@pytest.mark.parametrize(("family", "field"), [(socket.AF_INET, "address"), (socket.AF_INET6, "address6")])
def test_the_ends_reach_each_other_and_the_host_is_untouched(family, field):
    interfaces = socket.if_nameindex()
    with open_lab() as lab, lab.sender.socket(family) as client, lab.receiver.socket(family) as server:
        server.bind((getattr(lab.receiver, field), 9000))
        server.listen()
        client.settimeout(30)
        client.connect(server.getsockname())
        assert client.getsockname()[0] == getattr(lab.sender, field)
        assert socket.if_nameindex() == interfaces


def test_an_end_can_be_unplugged_and_plugged_in_any_number_of_times():
    with open_lab() as lab:
        for change in (lab.plug, lab.unplug, lab.plug, lab.plug):
            change(lab.sender)
        copy = lab.bulk(5001, flows=1)
        eventually(lambda: copy.delivered_bytes)


def test_a_command_runs_inside_an_end_and_the_namespace_goes_with_the_lab():
    with open_lab() as lab:
        command = in_netns(
            lab.receiver.netns, [sys.executable, "-c", "import os; print(os.readlink('/proc/self/ns/net'))"]
        )
        assert subprocess.check_output(command, text=True).strip() == os.readlink(lab.receiver.netns)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "network namespace" in done.stderr
