"""Real links for tests."""

import os
import subprocess
import time

import psutil
import pytest

from enforcers.link.policy import Flow, LinkClass, LinkPolicy
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.lab.network import Lab
from setpoint.processes.namespaces import in_netns
from tests.support.waiting import eventually

RATE = 100_000_000
FRAME_OVER_PAYLOAD = 1514 / 1448

# With more threads this would start pytest again, with its output captured and lost.
if psutil.Process().num_threads() == 1:
    enter_user_namespace()


def open_lab(capacity_bit_s=RATE):
    if cause := unavailable():
        pytest.skip(cause)
    if os.geteuid() != 0:
        pytest.skip("pytest had threads before it could enter a user namespace; run it under `unshare -Ur`")
    return Lab(capacity_bit_s)


def policy(rate=RATE, **classes):
    return LinkPolicy(rate_bit_s=rate, classes=classes)


def on_port(port, **knobs):
    return LinkClass(flows=(Flow(ports=(port, port)),), **knobs)


def shell(end, script):
    """Runs the real `tc` and `ip`, which tests use as a second opinion and as the tamperer."""
    command = in_netns(
        end.netns, ["sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin\ncommand -v tc >/dev/null || exit 77\n{script}"]
    )
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("iproute2 is not installed")
    assert done.returncode == 0, done.stderr
    return done.stdout


def settles_at(copies, bit_s):
    """Together, with their headers. A busy machine can spoil one count, so it waits for a clean one."""

    def wire_bit_s():
        started, before = time.monotonic(), sum(copy.delivered_bytes for copy in copies)
        time.sleep(max(0.7, 8 * 1_000_000 / bit_s))
        delivered = sum(copy.delivered_bytes for copy in copies) - before
        return 8 * FRAME_OVER_PAYLOAD * delivered / (time.monotonic() - started)

    eventually(wire_bit_s, lambda found: found == pytest.approx(bit_s, rel=0.05))
