"""Compiles the kernels for this machine, once, and loads them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import platformdirs
import torch

from engine.checkpoint import ModelError

InstructionSet = Literal["avx2", "portable"]

SOURCES = Path(__file__).with_name("csrc")
# The compiler must not fuse multiplies and adds by itself: it would do so differently for different numbers of rows.
_FLAGS = ["-O3", "-std=gnu11", "-fPIC", "-pthread", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
_SET_FLAGS: dict[InstructionSet, list[str]] = {"avx2": ["-mavx2", "-mfma"], "portable": []}


def best_instruction_set() -> InstructionSet:
    """torch asks the processor, and obeys ATEN_CPU_CAPABILITY=default."""
    return "avx2" if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else "portable"


def digest(instruction_set: InstructionSet) -> str:
    """Names a build: the sources, the flags and the compiler that was asked for."""
    settings = [platform.system(), platform.machine(), os.environ.get("CC", ""), *_FLAGS, *_SET_FLAGS[instruction_set]]
    sources = [file.read_text() for file in sorted(SOURCES.glob("*.[ch]"))]
    return f"{instruction_set}-{hashlib.sha256(repr(settings + sources).encode()).hexdigest()[:16]}"


def load(instruction_set: InstructionSet) -> ctypes.CDLL:
    """Raises ModelError if the kernels are not in the cache and can't be built."""
    library = platformdirs.user_cache_path("setpoint") / "kernels" / f"{digest(instruction_set)}.so"
    with suppress(OSError):  # not built yet, or left empty by a loss of power
        return _open(library)
    try:
        _build(library, _FLAGS + _SET_FLAGS[instruction_set])
        return _open(library)
    except OSError as error:
        raise ModelError(f"can't build or load the CPU kernels at {library}: {error}") from error


@cache
def _open(library: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(library))


def _compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(named[0]):
            raise ModelError(f"no C compiler: CC names {named[0]}, which was not found; correct or unset CC")
        return named
    if found := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang"):
        return [found]
    raise ModelError("no C compiler was found; install gcc or clang, or name one in CC")


def _build(library: Path, flags: list[str]) -> None:
    command = _compiler() + flags
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder, ThreadPoolExecutor(os.cpu_count()) as threads:
        objects = {source: f"{folder}/{source.stem}.o" for source in SOURCES.glob("*.c")}
        list(threads.map(_run, ([*command, "-c", str(source), "-o", made] for source, made in objects.items())))
        _run([*command, "-shared", *objects.values(), "-lm", "-o", f"{folder}/kernels.so"])
        # Several workers may build at once; each sees no library or a whole one.
        os.replace(f"{folder}/kernels.so", library)


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        cause = errors[0] if errors else result.stderr.strip()[-200:] or f"exit status {result.returncode}"
        raise ModelError(f"the C compiler {command[0]} failed on the CPU kernels ({cause}); name another in CC")
