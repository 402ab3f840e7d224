import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[4]


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_ahead_of_time(capability):
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tests.support.compile_kernels", str(capability)],
        env=os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    compiled = json.loads(done.stdout)
    sources = "".join(file.read_text() for file in ROOT.glob("engine/backends/cuda/*.py"))
    launched = set(re.findall(r"\b(_\w+)\[\(", sources)) - ({"_to_fp8"} if capability < 90 else set())
    assert {kernel["name"] for kernel in compiled} == launched
    assert all(kernel["bytes"] and kernel["arch"] == capability for kernel in compiled)
