"""Ends what a killed control plane left running, and removes its sockets and tc trees. Stored state is untouched."""

from pathlib import Path

from setpoint.leftovers import Cleared, sweep
from setpoint.run_folder import PLANNER_FOLDER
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
