import io
import json
from typing import NamedTuple

import pytest

from setpoint.cli.app import run
from setpoint.processes.machine import free_port


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in a folder of its own. Unless a test names a server, there is none."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SETPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("SETPOINT_STATE", str(tmp_path / "state"))
    monkeypatch.delenv("SETPOINT_TOKEN", raising=False)

    def cli(*args, stdin="", terminal=False):
        stream = io.TextIOWrapper(io.BytesIO(stdin.encode()))
        stream.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", stream)
        return Ran(run([str(arg) for arg in args]), *capsys.readouterr())

    return cli


@pytest.fixture
def write(tmp_path):
    def write(path, name, spec="{objectives: [ttft p95 <= 800ms]}"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(
            f"apiVersion: setpoint/v1\nkind: Intent\nmetadata: {{name: {name}}}\nspec: {spec}\n"
        )
        return tmp_path / path

    return write
