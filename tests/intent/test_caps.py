"""Caps for each tenant, and budgets."""

import pytest
from pydantic import ValidationError

from intent.conflicts import Conflict, check
from intent.errors import InputError
from intent.objective import Objective
from intent.schema import Intent


@pytest.mark.parametrize(
    ("text", "value", "period"),
    [
        ("tokens <= 1M/day", 1e6, "day"),
        ("Tokens ≤ 2.5 million tokens per Month", 2.5e6, "month"),
        ("tokens <= 1,000,000 a day", 1e6, "day"),
        ("tokens <= 500k/h", 5e5, "hour"),
        ("spend <= $12.50/month", 12.5, "month"),
        ("spend <= 2k USD / day", 2000, "day"),
        ("input_throughput <= 60k/min", 1000, None),
        ("input throughput <= 200 prompt tokens/s", 200, None),
        ("concurrency <= 8", 8, None),
        ("engine_share >= 25%", 0.25, None),
    ],
)
def test_a_cap_is_read_in_its_base_unit(text, value, period):
    objective = Objective.parse(text)
    assert (objective.value, objective.period) == (value, period)
    assert ("period" in objective.model_dump()) == bool(period)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tokens <= 1M", "needs a period"),
        ("tokens <= 1M/week", "/hour, /day or /month"),
        ("tokens <= 1k/m", "/hour, /day or /month"),
        ("tokens <= $5/day", "not a number with a unit"),
        ("tokens >= 1M/day", "use <="),
        ("spend <= 5 EUR/day", "unknown or ambiguous unit"),
        ("concurrency <= 2.5", "whole number"),
        ("concurrency <= 8/s", "unknown or ambiguous unit"),
        ("input_throughput <= 5 rps", "wrong unit"),
        ("throughput <= 5 input tokens/s", "wrong unit"),
    ],
)
def test_a_cap_that_could_be_misread_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Objective.parse(text)


def test_per_shows_only_where_it_is_not_the_default_and_reads_back():
    intent = Intent(name="rag", per="Tenant", objectives=["tokens <= 1M/day", "ttft <= 1s"])
    assert (intent.canonical()["per"], "per" in Intent(name="rag").canonical()) == ("tenant", False)
    assert intent.document()["spec"]["objectives"][0] == "tokens <= 1M/day"
    assert Intent(name="rag", **intent.document()["spec"]) == intent


@pytest.mark.parametrize(
    "spec",
    [
        {"per": "tenant", "objectives": ["engine_share >= 10%"]},
        {"per": "tenant", "objectives": ["memory <= 1GB"]},
        {"per": "tenant", "match": {"port": 80}},
        {"match": {"port": 80}, "objectives": ["concurrency <= 1"]},
    ],
)
def test_what_cannot_be_enforced_in_a_scope_is_refused(spec):
    with pytest.raises(ValidationError, match=r"tenant|packets"):
        Intent(name="a", **spec)


def test_shares_of_the_engine_conflict_only_if_they_cannot_hold_together():
    def intent(name, objective, **spec):
        return Intent(name=name, objectives=[objective], **spec)

    floor, cap = intent("a", "engine_share >= 60%"), {"objective": "engine_share <= 20%", "traffic_class": "a"}
    check([floor, intent("b", "engine_share >= 40%"), intent("each", per="tenant", **cap)])
    with pytest.raises(Conflict, match="110% of the engine's time"):
        check([floor, intent("b", "engine_share >= 50%")])
    with pytest.raises(Conflict, match="contradicts"):
        check([floor, intent("whole", **cap)])
