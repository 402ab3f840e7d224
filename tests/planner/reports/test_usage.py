"""Each class's totals, while classes come and go."""

import pytest

from engine.knobs import Formats
from engine.reports import ClassLoad, ClassSecond, GatewayReport, WorkerReport
from intent.errors import InputError
from planner.metrics.recent import Reports
from planner.record.record import Record
from planner.reports.usage import CLASSES_LISTED, OTHERS, used
from tests.support.world import VirtualClock, intent, site

KEY = Formats().key


def test_classes_that_have_passed_are_summed_so_that_the_list_is_bounded_and_nothing_is_lost():
    clock, turns, crowd = VirtualClock(), 41, 100
    record = Record(clock)
    for turn in range(turns):
        clock.time = turn + 1
        names = ["chat", *(f"passing-{turn}-{number}" for number in range(crowd))]
        gateway = GatewayReport(clock.time, [ClassSecond(name, turn, turn, completed=1) for name in names], [], [])
        worker = WorkerReport(KEY, [], {name: ClassLoad(busy_s=crowd if name == "chat" else 1) for name in names}, 0, 0)
        record.add(site(), Reports(gateway, {"w0": worker}))
    classes = {each.traffic_class: each for each in used(record, site(), 0, record.now + 1).classes}
    assert len(classes) == CLASSES_LISTED
    assert (classes["chat"].requests, classes["chat"].share) == (turns, 0.5)
    assert classes[f"passing-{turns - 1}-0"].requests == 1
    assert classes[OTHERS].requests == turns * crowd - (CLASSES_LISTED - 2)
    assert sum(each.share for each in classes.values()) == pytest.approx(1)


def test_no_class_can_take_the_name_of_the_sum():
    with pytest.raises((InputError, ValueError), match="class"):
        intent("chat", **{"class": OTHERS})
