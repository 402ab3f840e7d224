from datetime import timedelta

from tests.support.fake_api import NOW, plan, series
from tui.widgets.chart import draw


def lines(values, plans=(), value=0.8, width=68):
    return draw(series("chat", values, value=value), plans, NOW, 180, width, 9).plain.split("\n")


def dotted(drawn):
    return {(row, column) for row, line in enumerate(drawn) for column, sign in enumerate(line) if "⠁" <= sign <= "⣿"}


def test_a_miss_lies_above_the_target_and_a_hit_below_it_however_large_the_spike():
    drawn = lines([0.1] * 90 + [500] * 90)
    target = next(row for row, line in enumerate(drawn) if line.lstrip().startswith("800ms┤╌"))
    assert all(row > target for row, column in dotted(drawn) if column < 36)
    assert {row for row, column in dotted(drawn) if column > 40} == {0}
    assert drawn[0].lstrip().startswith(">") and ">" not in lines([0.1, 0.9])[0]


def test_nothing_is_drawn_where_nothing_was_measured():
    columns = {column for _, column in dotted(lines([0.4] * 60 + [None] * 60 + [0.4] * 60))}
    assert columns >= {10, 60} and not columns & set(range(30, 46))


def test_only_plans_that_took_effect_in_the_plotted_time_are_marked():
    axis = lines([0.4], [plan(1, age_s=999), plan(2, age_s=90), plan(3, "rejected", age_s=20)])[-1]
    assert axis.count("#") == 1 and axis.index("#2") == 8 + 30


def test_a_plan_that_waited_for_approval_is_marked_where_it_took_effect():
    approved = plan(2, age_s=170).model_copy(update={"applied_at": NOW - timedelta(seconds=90)})
    assert lines([0.4], [approved])[-1].index("#2") == 8 + 30


def test_overlapping_marks_leave_no_half_number():
    assert lines([0.4], [plan(123, age_s=90), plan(124, age_s=84)])[-1].strip("-3m0└─ ") == "#124"


def test_a_target_of_zero_and_a_tiny_space_are_drawn_without_error():
    assert "╌" in lines([0.0], value=0)[-2]
    assert lines([0.4], width=12) == [""]
