"""What an installed copy holds, and how it is run."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from intent.translate.model import base

ROOT = Path(__file__).parents[1]
PACKAGES = ("enforcers", "engine", "intent", "planner", "setpoint", "tui")


def test_the_wheel_holds_every_file_of_the_packages_and_the_examples(tmp_path):
    for folder in (*PACKAGES, "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    wanted = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        held = {name.rpartition("/share/setpoint/")[2] for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == wanted


def test_an_install_without_constraints_gets_no_major_release_that_the_tests_have_not_run_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    for each in map(Requirement, project["dependencies"] + project["optional-dependencies"]["ray"]):
        tested = pins[canonicalize_name(each.name)]
        assert tested in each.specifier, each
        assert each.name == "tzdata" or str(int(tested.partition(".")[0]) + 1) not in each.specifier, each


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_has_no_complaint_about_the_unit_and_its_drop_in(tmp_path):
    unit = (ROOT / "examples/systemd/setpoint.service").read_text()
    (tmp_path / "setpoint.service").write_text(unit.replace("/opt/setpoint/bin/setpoint", sys.executable))
    (tmp_path / "setpoint.service.d").mkdir()
    shutil.copy(ROOT / "examples/systemd/links.conf", tmp_path / "setpoint.service.d")
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "setpoint.service"], capture_output=True, text=True)
    assert done.returncode == 0 and "setpoint.service" not in done.stderr, done.stderr


def test_a_process_that_is_not_root_gives_up_every_capability():
    granted = ["unshare", "--map-user=1000", "--keep-caps", sys.executable, "-c"]
    if not shutil.which("unshare") or subprocess.run([*granted, ""], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespace")
    show = "print(*(line.split()[1] for line in open('/proc/self/status') if line[:6] in 'CapPrm CapEff CapAmb'))"
    code = f"from engine.process import capabilities; {show}; capabilities.drop(); {show}"
    before, after = subprocess.run([*granted, code], cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert [[bool(int(bits, 16)) for bits in line.split()] for line in (before, after)] == [[True] * 3, [False] * 3]


def test_the_translators_model_is_taken_from_a_folder_and_then_never_from_the_hub(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, base.FOLDER_VARIABLE, str(tmp_path))
    (tmp_path / "tokenizer.json").touch()
    assert base.base_file("tokenizer.json") == str(tmp_path / "tokenizer.json")
    with pytest.raises(FileNotFoundError, match=f"{base.FOLDER_VARIABLE} has no model.safetensors"):
        base.base_file("model.safetensors")
