"""What this machine can do, and how to mend what it can't."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from engine.process import heap
from intent.cluster.models import DEFAULT_MODEL
from intent.translate.model import base
from setpoint.client.rest import ApiError, Client
from setpoint.processes import machine

SERVE_BYTES = 1.5e9
DEMO_BYTES = 4e9
PROBE_TIMEOUT_S = 20
_VECTOR_FEATURES = ("avx2", "fma", "avx512f", "asimd")


@dataclass(frozen=True)
class CheckResult:
    name: str
    state: Literal["ok", "limited", "broken"]  # only `broken` stops a server
    found: str
    mend: str = ""


def examine(state: Path, client: Client, shaping_problem: str | None) -> list[CheckResult]:
    """`shaping_problem` is why a trial network could not be shaped, if it could not."""
    hardware = [cores(), memory(), cpu(), compiler(), gpu()]
    return [*hardware, model(), translator(), link_shaping(shaping_problem), state_folder(state), server(client)]


def cores() -> CheckResult:
    if (count := machine.cores()) < 2:
        return CheckResult("cores", "limited", "1, which the workers and the gateway must share", "give it 2 or more")
    return CheckResult("cores", "ok", str(count))


def memory() -> CheckResult:
    free = heap.available_bytes()
    found = f"{free / 1e9:.1f} GB free"
    if free >= DEMO_BYTES:
        return CheckResult("memory", "ok", found)
    mend = f"free some: the default model needs about {SERVE_BYTES / 1e9:g} GB, and the demo up to {DEMO_BYTES / 1e9:g}"
    return CheckResult("memory", "limited" if free >= SERVE_BYTES else "broken", found, mend)


def cpu() -> CheckResult:
    info, kind = Path("/proc/cpuinfo"), platform.machine()
    if not info.exists():
        return CheckResult("CPU", "ok", kind)
    words = set(info.read_text().split())
    features = [feature for feature in _VECTOR_FEATURES if feature in words]
    if kind == "x86_64" and "avx2" not in features:
        mend = "use a newer CPU or, in a virtual machine, pass the host's CPU through"
        return CheckResult("CPU", "limited", f"{kind} without AVX2, so the kernels are slow", mend)
    return CheckResult("CPU", "ok", " ".join([kind, *features]))


def compiler() -> CheckResult:
    """It has to build, not only exist: some systems have a compiler and no headers."""
    mend = "install gcc (build-essential on Debian), or name a compiler in CC"
    installed = [name for name in ("cc", "gcc", "clang") if shutil.which(name)]
    command = shlex.split(os.environ.get("CC", "")) or installed[:1]
    if not command:
        return CheckResult(
            "C compiler", "limited", "none, so the engine runs on plain torch, several times slower", mend
        )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <pthread.h>\npthread_t self(void) { return pthread_self(); }\n")
        built = _output([*command, "-shared", "-fPIC", "-pthread", str(source), "-o", f"{folder}/probe.so"])
    if built is None:
        return CheckResult(
            "C compiler", "limited", f"{command[0]} cannot build a library, so the engine runs on plain torch", mend
        )
    return CheckResult("C compiler", "ok", (_output([*command, "--version"]) or command[0]).splitlines()[0])


def gpu() -> CheckResult:
    names = (_output(["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]) or "").splitlines()
    if not names:
        return CheckResult("GPU", "ok", "none; workers run on the CPU")
    if version("torch").endswith("+cpu"):
        return CheckResult(
            "GPU", "limited", f"{names[0]}, but torch is built for the CPU", "install a CUDA build of torch"
        )
    return CheckResult("GPU", "ok", "; ".join(names))


def model() -> CheckResult:
    from huggingface_hub import try_to_load_from_cache

    if isinstance(try_to_load_from_cache(DEFAULT_MODEL, "model.safetensors"), str):
        return CheckResult("model", "ok", f"{DEFAULT_MODEL} is downloaded")
    mend = "the first `serve` or `demo` fetches it; with no network, name a folder in the cluster file"
    return CheckResult("model", "limited", f"{DEFAULT_MODEL} is not downloaded", mend)


def translator() -> CheckResult:
    if all(map(base.local_file, base.FILES)):
        return CheckResult("translator", "ok", f"{base.BASE} is here")
    mend = f"the first sentence fetches it; with no network, name a folder that holds it in {base.FOLDER_VARIABLE}"
    return CheckResult("translator", "limited", f"{base.BASE} is not here, so rules alone read plain language", mend)


def link_shaping(problem: str | None) -> CheckResult:
    if problem:
        mend = "links need Linux with sch_htb, and root or user namespaces; everything else runs without them"
        return CheckResult("link shaping", "limited", problem, mend)
    return CheckResult("link shaping", "ok", "network namespaces and HTB work")


def state_folder(state: Path) -> CheckResult:
    nearest = next(path for path in (state, *state.absolute().parents) if os.path.exists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return CheckResult(
            "state folder", "ok", str(state) if nearest == state else f"{state}, which `serve` will make"
        )
    mend = "name another with --state or SETPOINT_STATE"
    return CheckResult("state folder", "broken", f"{nearest} is not a folder that you can write to", mend)


def server(client: Client) -> CheckResult:
    try:
        status = client.status()
    except ApiError as error:
        if error.status == 401:
            mend = "set SETPOINT_TOKEN, or name the server's state folder with --state"
            return CheckResult("server", "limited", f"{client.url} refuses the token", mend)
        found, _, mend = str(error).partition("; ")
        return CheckResult("server", "limited", found, mend)
    return CheckResult("server", "ok", f"{client.url}, in mode {status.mode}; intents: {len(status.intents)}")


def _output(command: list[str]) -> str | None:
    """None if the program is missing, fails or hangs."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_S, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
