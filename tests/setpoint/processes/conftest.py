import sys

import pytest

from setpoint.processes import cleanup
from setpoint.processes.child import Child
from setpoint.processes.run_folder import socket_folder
from tests.support.processes import running_in

MODULES = {
    "sleeper": "import time; time.sleep(300)",
    "refuser": "raise SystemExit('no such device')",
    "releaser": "import pathlib, sys; pathlib.Path(__file__).with_name('released').write_text(' '.join(sys.argv[1:]))",
}


@pytest.fixture
def child_of(tmp_path):
    """Real processes that stand in for a gateway or a worker: they start in milliseconds."""
    for name, code in MODULES.items():
        (tmp_path / f"{name}.py").write_text(code)
    made = []

    def child_of(module="sleeper", *options, name="w", state=tmp_path, secret="a"):
        control = socket_folder(state) / f"{name}.sock"
        argv = [sys.executable, "-P", "-m", module, f"--control={control}", *options]
        env = {"PYTHONPATH": str(tmp_path), "SECRET": secret}
        made.append(Child(name, argv, env, [control], control.with_suffix(".launch"), tmp_path / f"{name}.log"))
        return made[-1]

    yield child_of
    for child in made:
        child.stop()
    cleanup.sweep_all(tmp_path)


@pytest.fixture
def make(child_of, tmp_path):
    """Each call starts a child as a new control plane would."""

    def make(module="sleeper", *options, state=tmp_path, **settings):
        child = child_of(module, *options, state=state, **settings)
        child.start()
        if module == "sleeper":
            running_in(state)
        return child

    return make
