import pytest

from setpoint.bench.diagnose.run import itbench, scored


@pytest.mark.parametrize(("named", "score"), [("ab", 1), ("abc", 2 / 3), ("a", 0), ("ac", 0)])
def test_a_missed_cause_scores_nothing_and_an_extra_one_costs_precision(named, score):
    assert itbench("ab", named) == score


@pytest.mark.parametrize(("seed", "cause"), [(4, "cache_miss"), (5, "kv_transfer")])
def test_an_incident_is_played_and_explained(seed, cause):
    result = scored(seed)
    assert (result.causes, result.named) == ((cause,), [cause])
