"""Ends what a killed control plane left running, and removes its sockets and tc trees. Stored state is untouched."""

from pathlib import Path

from setpoint.leftovers import Cleared, clear
from setpoint.run_folder import PLANNER_FOLDER, remove_socket_folder, used_socket_folder
from setpoint.state import owning


def down(state: Path) -> Cleared:
    """Raises OSError while a control plane runs, which would only start it all again."""
    if not (state / "lock").exists():
        return Cleared()
    with owning(state, "send it SIGTERM, and it takes everything down itself"):
        cleared = sweep(state)
        of_planner = sweep(state / PLANNER_FOLDER)
    cleared.processes += [f"{PLANNER_FOLDER}/{name}" for name in of_planner.processes]
    cleared.files += of_planner.files
    cleared.problems += of_planner.problems
    return cleared


def sweep(state: Path) -> Cleared:
    """For one who owns the state folder."""
    folder = used_socket_folder(state)
    cleared = clear(folder) if folder else Cleared()
    remove_socket_folder(state)
    return cleared
