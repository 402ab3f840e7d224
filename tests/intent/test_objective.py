import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intent.errors import InputError
from intent.objective import Objective
from intent.units import parse_duration, show
from intent.vocabulary import BUDGET_METRICS, DIMENSION, METRICS, ONLY_OP

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("ttft <= 800ms", ("ttft", "p95", "<=", 0.8)),
        ("ITL(P99.90) < 150 µs", ("itl", "p99.9", "<=", 0.00015)),
        ("median e2e <= 1m30s", ("e2e", "p50", "<=", 90)),
        ("avg kv transfer time <= 1,5 s", ("kv_transfer_time", "mean", "<=", 1.5)),
        ("bandwidth <= 20Mbps", ("bandwidth", None, "<=", 20e6)),
        ("bandwidth <= 20Mb/s", ("bandwidth", None, "<=", 20e6)),
        ("bandwidth > 20 Mbit", ("bandwidth", None, ">=", 20e6)),
        ("bandwidth <= 20MB/s", ("bandwidth", None, "<=", 160e6)),
        ("bandwidth <= 1MiB/s", ("bandwidth", None, "<=", 8 * 2**20)),
        ("memory <= 2GiB", ("memory", None, "<=", 2 * 2**30)),
        ("memory >= 2gb", ("memory", None, ">=", 2e9)),
        ("throughput >= 30k tokens/s", ("throughput", None, ">=", 30000)),
        ("request_rate <= 600 per minute", ("request_rate", None, "<=", 10)),
        ("error_rate <= 0.1%", ("error_rate", None, "<=", 0.001)),
        ("cache_hit_rate >= 0.6", ("cache_hit_rate", None, ">=", 0.6)),
        ("cost <= $0.45 per million tokens", ("cost", None, "<=", 0.45)),
    ],
)
def test_text_reads_in_base_units(text, fields):
    assert tuple(Objective.parse(text).model_dump().values()) == fields


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memory <= 64000", "no unit"),
        ("bandwidth <= 20MB", "unit"),
        ("bandwidth <= 20mb/s", "ambiguous"),
        ("ttft <= 5MB", "unit"),
        ("ttft <= -1s", "negative"),
        ("ttft <= 1e999s", "too large"),
        ("ttft <= nan", "not a number"),
        ("ttft p101 <= 1s", "not a statistic"),
        ("ttft >= 1s", "worse service"),
        ("ttft = 1s", "exactly one"),
        ("throughput p95 >= 5", "no statistic"),
        ("throughput >= 5 rps", "wrong unit"),
        ("quality_loss <= 2", "more than 100%"),
        ("quality_loss <= 1", "1% or 100%"),
    ],
)
def test_what_could_be_misread_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Objective.parse(text)


def test_values_show_in_a_readable_unit():
    shown = [
        show("ttft", 0.8),
        show("bandwidth", 2e7),
        show("quality_loss", 0.02),
        show("memory", 2**31),
        show("e2e", 1.23456),
    ]
    assert shown == ["800ms", "20Mbit/s", "2%", "2GiB", "1.235s"]
    assert parse_duration("2m") == 120


@seeded
@given(st.sampled_from(METRICS), st.integers(1, 10**6), st.integers(-6, 6))
def test_an_objective_reads_back_from_its_own_text(metric, digits, exponent):
    value = float(f"{digits}e{-6 if DIMENSION[metric] == 'fraction' else exponent}")
    value, period = digits if metric == "concurrency" else value, "day" if metric in BUDGET_METRICS else None
    objective = Objective(metric=metric, op=ONLY_OP.get(metric, ">="), value=value, period=period)
    assert Objective.parse(str(objective)) == objective


@seeded
@given(st.sampled_from(METRICS), st.text("0123456789.,e-_ %$/kKMGibBsmpr", max_size=10))
def test_any_amount_is_read_in_range_or_refused(metric, amount):
    try:
        objective = Objective.parse(f"{metric} {ONLY_OP.get(metric, '<=')} {amount}")
    except InputError as error:
        assert metric in str(error)
    else:
        assert 0 <= objective.value <= (1 if DIMENSION[metric] == "fraction" else 1e18)
