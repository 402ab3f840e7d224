"""The verdicts of the benchmarks of faults and of the soak, and a short run against a real cluster."""

import json
import random
import subprocess
import sys
from collections import Counter

import pytest

from setpoint.bench.faults.intent_writer import IntentWriter
from setpoint.bench.faults.kinds import KINDS, schedule
from setpoint.bench.faults.load import Answer
from setpoint.bench.soak.trend import trend
from setpoint.client.rest import ApiError
from setpoint.lab.namespaces import unavailable

A, B = (" a", -0.5), (" b", -1.0)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (Answer([A, B]), "right"),
        (Answer([A, (" b", -1.001)]), "wrong"),
        (Answer([A]), "wrong"),
        (Answer([A, B, B]), "wrong"),
        (Answer([A], "lost"), "failed"),
        (Answer([B], "lost"), "wrong"),
        (Answer([], "ReadTimeout", hung=True), "hung"),
    ],
)
def test_an_answer_is_right_only_if_whole_and_equal(answer, outcome):
    assert answer.outcome([A, B]) == outcome


@pytest.mark.parametrize(
    ("error", "may_hold"), [(None, {1001}), (ApiError("full", 503), {None}), (ApiError("no answer"), {None, 1001})]
)
def test_only_a_change_without_an_answer_may_be_there_or_not(error, may_hold):
    class Server:
        def apply(self, _):
            if error:
                raise error

    writer, pair = IntentWriter(Server(), random.Random(0)), random.Random(0).randrange(4)
    writer.change()
    assert {number for number in (None, 1000, 1001) if not writer.mismatch({pair: (number, number)})} == may_hold
    assert "half" in writer.mismatch({pair: (1001, None)})


def test_a_seed_gives_one_order_and_every_kind_has_its_share():
    assert schedule(KINDS, 200, 1) == schedule(KINDS, 200, 1) != schedule(KINDS, 200, 2)
    assert Counter(kind.name for kind in schedule(KINDS, 200, 1)) == {kind.name: kind.share for kind in KINDS}


def test_a_slow_leak_is_growth_and_a_passing_peak_is_not():
    leak = trend([(second, 100 + second / 360) for second in range(1800)])
    assert leak.per_hour == pytest.approx(10) and not leak.is_flat(2)
    peaks = trend([(second, 150 if second % 600 > 550 else 100) for second in range(1800)])
    assert (peaks.peak, peaks.is_flat(0)) == (150, True)


def test_a_real_cluster_survives_a_few_faults_and_every_check_can_fail():
    if cause := unavailable():
        pytest.skip(cause)
    kinds = ["kill-mid-apply", "kill-decode", "kv-damaged", "disk-full", "link-down", "clock-jump"]
    command = [sys.executable, "-P", "-m", "setpoint", "bench", "faults", "--json", f"--count={len(kinds)}"]
    done = subprocess.run([*command, *(f"--kind={kind}" for kind in kinds)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert {name: row["bit"] for name, row in result["kinds"].items()} == dict.fromkeys(kinds, 1)
    assert list(result["controls_noticed"].values()) == [True] * 5
