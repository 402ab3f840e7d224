"""Finds the serving processes of a state folder."""

from setpoint.processes.run_folder import socket_folder
from setpoint.processes.running import find_running
from tests.support.waiting import eventually


def running_in(state, name="w"):
    """The processes of that name, once there is one."""
    return eventually(lambda: find_running(socket_folder(state)).get(name))
