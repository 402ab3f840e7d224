import cProfile
import random
from datetime import UTC, datetime, timedelta

import pytest

from intent.conflicts import check, merge
from intent.errors import InputError
from intent.schema import Intent


def backup(name, *objectives, **fields):
    return Intent(name=name, traffic_class="backup", objectives=objectives, **fields)


def test_a_span_across_midnight_belongs_to_the_day_it_starts_in_its_own_zone():
    intent = backup("a", when="22:00-06:00", days="fri", timezone="asia/tokyo")
    # 2026-01-02 is a Friday, and Tokyo is nine hours ahead.
    active = [hour for hour in range(24) if intent.active(datetime(2026, 1, 2, hour, tzinfo=UTC))]
    assert active == list(range(13, 21))
    assert not intent.active(datetime(2026, 1, 1, 18, tzinfo=UTC))


def test_sunday_night_runs_into_monday():
    assert backup("a", when="22:00-06:00", days=["Sunday"]).active(datetime(2026, 1, 5, 5, 59, tzinfo=UTC))


@pytest.mark.parametrize(
    ("floor", "cap", "contradict"),
    [
        ({}, {}, True),
        ({"when": "08:00-20:00"}, {"when": "20:00-08:00"}, False),
        ({"when": "08:00-20:01"}, {"when": "20:00-08:00"}, True),
        ({"when": "08:00-20:00"}, {"when": "20:00-08:00", "timezone": "Asia/Tokyo"}, True),
        ({"days": "mon-fri"}, {"days": "weekends"}, False),
        ({"days": "fri", "when": "22:00-02:00"}, {"days": "weekends"}, True),
        ({"link": "a"}, {"link": "b"}, False),
        ({"link": "a"}, {}, True),
        ({"match": {"port": 1}}, {"match": {"port": 2}}, False),
    ],
)
def test_a_floor_above_a_cap_contradicts_only_where_both_apply(floor, cap, contradict):
    intents = [backup("floor", "bandwidth >= 5Gbps", **floor), backup("cap", "bandwidth <= 1Gbps", **cap)]
    if contradict:
        with pytest.raises(InputError, match='"floor" and "cap"'):
            check(intents)
    else:
        assert check(intents) is None


def test_two_priorities_too_many_shares_and_a_repeated_name_are_refused():
    with pytest.raises(InputError, match="high and low"):
        check([backup("a", priority="high"), backup("b", priority="low")])
    with pytest.raises(InputError, match="120%"):
        check([Intent(name=name, objectives=["link_share >= 40%"]) for name in "abc"])
    with pytest.raises(InputError, match="used twice"):
        check([backup("a"), backup("a")])


def contradict(together):
    """By the rules in the manual, for intents that are in force at one moment."""
    shares = 0
    for name in {intent.traffic_class for intent in together}:
        own = [intent for intent in together if intent.traffic_class == name]
        floors, caps = ([o.value for each in own for o in each.objectives if o.op == op] for op in (">=", "<="))
        if max(floors, default=0) > min(caps, default=1) or len({each.priority for each in own} - {"normal"}) > 1:
            return True
        shares += max(floors, default=0)
    return shares > 1


def test_a_conflict_is_found_exactly_if_some_hour_has_one():
    rng, verdicts = random.Random(0), []
    hours = [datetime(2026, 1, 5, tzinfo=UTC) + timedelta(hours=hour) for hour in range(7 * 24)]
    for _ in range(150):
        intents = [
            Intent(
                name=f"i{index}",
                traffic_class=rng.choice("ab"),
                priority=rng.choice(["normal"] * 4 + ["high", "low"]),
                objectives=[f"link_share {rng.choice(['<=', '>='])} {rng.choice([25, 50, 75])}%"],
                when="{}:00-{}:00".format(*rng.sample(range(24), 2)),
                days=rng.sample(["sat", "sun", "mon"], 2),
            )
            for index in range(5)
        ]
        verdicts.append(any(contradict([each for each in intents if each.active(hour)]) for hour in hours))
        if verdicts[-1]:
            with pytest.raises(InputError):
                check(intents)
        else:
            check(intents)
    assert 30 < sum(verdicts) < 120


def test_the_work_of_checking_grows_in_step_with_the_scheduled_intents():
    def steps(count):
        spans = (f"{n // 60}:{n % 60:02}-{n // 60 + 6}:{n % 60:02}" for n in range(count))
        intents = [backup(f"i{n}", "link_share >= 5%", "ttft <= 1s", when=span) for n, span in enumerate(spans)]
        with cProfile.Profile() as profile:
            check(intents)
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(1000) < 15 * steps(100)


def test_merging_keeps_the_strictest_bounds_and_the_stated_priority():
    first = backup("a", "ttft <= 2s", "throughput >= 5", window="5m")
    second = backup("b", "ttft <= 1s", "throughput >= 3", "ttft p50 <= 1s", priority="low", optimize="cost")
    [merged] = merge([first, second])
    assert (merged.priority, merged.window_s, merged.optimize) == ("low", 60, "cost")
    assert list(map(str, merged.objectives)) == ["ttft p95 <= 1s", "throughput >= 5/s", "ttft p50 <= 1s"]
