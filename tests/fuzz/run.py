"""Fuzzes one target, guided by coverage: `python -m tests.fuzz.run NAME [-max_total_time=30] [libFuzzer's flags]`."""

import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["intent", "engine", "setpoint"]):
    from tests.fuzz.targets import TARGETS

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"name one of {', '.join(TARGETS)}")
    function, seeds = TARGETS[sys.argv[1]]
    logging.disable()
    corpus = Path(tempfile.mkdtemp(prefix="setpoint-fuzz-"))  # libFuzzer ends the process, so this stays
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), "-max_total_time=30", "-timeout=20", *sys.argv[2:]], function)
    atheris.Fuzz()
