import pytest

from setpoint.processes.hang_detection import HangDetector, Probe


def first_verdict(probes):
    detector = HangDetector()
    return next(((probe.at, hang) for probe in probes if (hang := detector.observe(probe))), None)


@pytest.mark.parametrize(
    ("answers", "stopped", "cores", "at", "words"),
    [
        (False, True, 0, 5, "was stopped"),
        (None, True, 0, 5, "was stopped"),
        (False, False, 0, 30, "neither answered nor worked"),
        (False, False, 1, 300, "did not answer"),
        (False, False, 0.01, 300, "did not answer"),
    ],
    ids=["SIGSTOP", "SIGSTOP while loading", "deadlock", "endless loop", "starved"],
)
def test_a_hang_is_found_the_sooner_the_surer_it_is(answers, stopped, cores, at, words):
    found_at, hang = first_verdict(Probe(second, answers, stopped, cores * second) for second in range(1000))
    assert found_at == at and hang.startswith(words)


@pytest.mark.parametrize(
    "probes",
    [
        [Probe(second, None, False, 0) for second in range(1000)],
        [Probe(second, second % 20 == 0, False, 0) for second in range(1000)],
        [Probe(second, second % 2 == 0, second % 2 == 1, 0) for second in range(1000)],
        [Probe(0, True, False, 0), Probe(86400, False, False, 0), Probe(86401, True, False, 0)],
    ],
    ids=["loading", "seldom answering", "under a profiler", "a suspended machine"],
)
def test_a_slow_process_is_left_alone(probes):
    assert first_verdict(probes) is None
