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
from engine.ipc import handover
from setpoint.processes.run_folder import PLANNER_FOLDER, remove_socket_folder, used_socket_folder
from setpoint.processes.running import end, find_running, is_running, options_of

RECORD_SUFFIX = ".launch"
MODELS_SUFFIX = ".models"  # the gateway's further arguments, which change while it runs
PLACED_SUFFIX = ".placed"  # there while Ray may run processes for this folder
_FILES = (".sock", ".requests", ".partial", MODELS_SUFFIX, handover.SUFFIX, MEMORY_SUFFIX, PLACED_SUFFIX, RECORD_SUFFIX)
# By the file which shows that a process holds something outside itself: the program that releases it, and what is held.
_RELEASERS = {
    MEMORY_SUFFIX: ("enforcers.link.agent", "is still shaped"),
    PLACED_SUFFIX: ("setpoint.processes.ray.placer", "may still run processes on its nodes"),
}
log = logging.getLogger(__name__)


class LaunchRecord(msgspec.Struct):
    """How a process is started. It is written first, so that no process ever runs without a record."""

    argv: list[str]
    digest: str  # of the code and the secrets


@dataclass
class Cleared:
    processes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    files: int = 0
    problems: list[str] = field(default_factory=list)


def write_record(record: Path, launch: LaunchRecord) -> None:
    record.write_bytes(msgspec.json.encode(launch))


def read_record(record: Path) -> LaunchRecord | None:
    try:
        return msgspec.json.decode(record.read_bytes(), type=LaunchRecord)
    except (OSError, msgspec.DecodeError):
        return None


def clear(folder: Path, keep: Collection[Path] = ()) -> Cleared:
    """End every process whose record is not in `keep`. The gateway goes first, so that its requests can finish."""
    cleared, found = Cleared(), find_running(folder)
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
    """Clear and remove the socket folder of a state folder. The caller holds its lock."""
    folder = used_socket_folder(state)
    cleared = clear(folder) if folder else Cleared()
    remove_socket_folder(state)
    return cleared


def sweep_all(state: Path) -> Cleared:
    """`sweep`, and the same for the planner's own engine."""
    cleared, of_planner = sweep(state), sweep(state / PLANNER_FOLDER)
    cleared.processes += [f"{PLANNER_FOLDER}/{name}" for name in of_planner.processes]
    cleared.files += of_planner.files
    cleared.problems += of_planner.problems
    return cleared


def release_resources(record: Path) -> bool:
    """Release what an ended process still holds. A failure is logged."""
    if problem := _release(record):
        log.warning("%s", problem)
    return problem is None


def _release(record: Path) -> str | None:
    """Remove a link's tc tree, or Ray's actors, for a process that had no chance to. Returns why that failed.

    Only the options are taken from the record. An earlier release may have written it, with another module's name.
    """
    launch = read_record(record)
    suffix = next((suffix for suffix in _RELEASERS if record.with_suffix(suffix).exists()), None)
    if not (launch and suffix):
        return None
    module, consequence = _RELEASERS[suffix]
    command = [sys.executable, "-P", "-m", module, *options_of(launch.argv), "--release"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        return f"{record.stem} {consequence} ({cause}); fix that, then run `setpoint down`"
    return None


def unlink(record: Path) -> int:
    """Remove the files of one process. Returns how many there were."""
    count = 0
    for suffix in _FILES:
        with contextlib.suppress(FileNotFoundError):
            record.with_suffix(suffix).unlink()
            count += 1
    return count
