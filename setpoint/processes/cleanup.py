"""Clears what processes leave in a socket folder and on their links, however they ended."""

import contextlib
import logging
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from enforcers.config import GATEWAY
from enforcers.link.agent import MEMORY_SUFFIX
from setpoint.processes.run_folder import PLANNER_FOLDER, remove_socket_folder, used_socket_folder
from setpoint.processes.running import end, is_running, survivors

RECORD_SUFFIX = ".launch"
PLACED_SUFFIX = ".placed"  # there while Ray may run processes for this folder
_FILES = (".sock", ".requests", ".partial", MEMORY_SUFFIX, PLACED_SUFFIX, RECORD_SUFFIX)
_HOLDERS = {
    "enforcers.link.agent": MEMORY_SUFFIX,
    "setpoint.processes.ray.placer": PLACED_SUFFIX,
}  # and the sign that one holds
log = logging.getLogger(__name__)


class Launch(msgspec.Struct):
    """How a process is started. It is noted first, so that none ever runs without it."""

    argv: list[str]
    digest: str  # of the release and the secrets


@dataclass
class Cleared:
    processes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    files: int = 0
    problems: list[str] = field(default_factory=list)


def note(record: Path, launch: Launch) -> None:
    record.write_bytes(msgspec.json.encode(launch))


def launch_in(record: Path) -> Launch | None:
    try:
        return msgspec.json.decode(record.read_bytes(), type=Launch)
    except (OSError, msgspec.DecodeError):
        return None


def clear(folder: Path, keep: Collection[Path] = ()) -> Cleared:
    """All but the processes whose records are in `keep`. The gateway goes first, so that its requests can finish."""
    cleared, found = Cleared(), survivors(folder)
    stems = {*found, *(path.stem for path in folder.glob("*") if path.suffix in _FILES)} - {path.stem for path in keep}
    shaped = {stem for stem in stems if (folder / f"{stem}{MEMORY_SUFFIX}").exists()}
    for group in (stems & {GATEWAY}, stems - {GATEWAY}):
        end([process for stem in group for process in found.get(stem, ())])
    for stem in sorted(stems):
        if stuck := list(filter(is_running, found.get(stem, ()))):
            cleared.problems.append(f"{stem} (process {stuck[0].pid}) outlives SIGKILL; it may wait for a device")
            continue
        cleared.processes += [stem] * len(found.get(stem, ()))
        record = folder / f"{stem}{RECORD_SUFFIX}"
        if problem := _release(record):
            cleared.problems.append(problem)
        else:
            cleared.links += [stem.removeprefix("link-")] * (stem in shaped)
            cleared.files += unlink(record)
    return cleared


def sweep(state: Path) -> Cleared:
    """Everything of a state folder that the caller owns."""
    folder = used_socket_folder(state)
    cleared = clear(folder) if folder else Cleared()
    remove_socket_folder(state)
    return cleared


def sweep_all(state: Path) -> Cleared:
    """With the planner's own engine."""
    cleared, of_planner = sweep(state), sweep(state / PLANNER_FOLDER)
    cleared.processes += [f"{PLANNER_FOLDER}/{name}" for name in of_planner.processes]
    cleared.files += of_planner.files
    cleared.problems += of_planner.problems
    return cleared


def give_back(record: Path) -> bool:
    """The link of an agent that has ended, if it still holds one. A failure is logged."""
    if problem := _release(record):
        log.warning("%s", problem)
    return problem is None


def _release(record: Path) -> str | None:
    """Remove a link's tree, or Ray's actors, for a process that had no chance to. Returns why that failed."""
    launch = launch_in(record)
    module = next((module for module, sign in _HOLDERS.items() if record.with_suffix(sign).exists()), None)
    if not (launch and module and module in launch.argv):
        return None
    command = [sys.executable, "-P", "-m", *launch.argv[launch.argv.index(module) :], "--release"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        left = "is still shaped" if _HOLDERS[module] == MEMORY_SUFFIX else "may still run processes on its nodes"
        return f"{record.stem} {left} ({cause}); mend that, then run `setpoint down`"
    return None


def unlink(record: Path) -> int:
    """The files of one process. Returns how many there were."""
    count = 0
    for suffix in _FILES:
        with contextlib.suppress(FileNotFoundError):
            record.with_suffix(suffix).unlink()
            count += 1
    return count
