"""Real links for tests."""

import os
import subprocess

import psutil
import pytest

from enforcers.link.policy import Flow, LinkClass, LinkPolicy
from setpoint.lab.namespaces import enter_user_namespace, in_netns, unavailable
from setpoint.lab.network import Lab

RATE = 100_000_000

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
