"""Each class's totals, while classes come and go."""

import pytest

from engine.reports import ClassLoad, ClassSecond, GatewayReport, WorkerReport
from intent.errors import InputError
from planner.assurance.metrics import Metrics, Reports
from planner.desired import Desired
from planner.kv.accounts import CLASSES_KEPT, EARLIER, Accounts
from tests.support.world import START, intent, site


def test_classes_that_have_passed_are_summed_so_that_memory_is_bounded_and_nothing_is_lost():
    accounts, turns = Accounts(), 2 * CLASSES_KEPT + 100
    for turn in range(turns):
        names = "chat", f"passing-{turn}"
        gateway = GatewayReport(turn, [ClassSecond(name, turn, completed=1) for name in names], [], [])
        worker = WorkerReport("", [], {name: ClassLoad(busy_s=0.5) for name in names}, 0, 0)
        accounts.add(Reports(gateway, {"w0": worker}))
    classes = {each.traffic_class: each for each in accounts.usage(Desired(site(), {}), Metrics(0), START).classes}
    assert len(classes) == CLASSES_KEPT
    assert (classes["chat"].requests, classes["chat"].share) == (turns, 0.5)
    assert classes[f"passing-{turns - 1}"].requests == 1
    assert classes[EARLIER].requests == turns - (CLASSES_KEPT - 2)
    assert sum(each.share for each in classes.values()) == pytest.approx(1)


def test_no_class_can_take_the_name_of_the_sum():
    with pytest.raises((InputError, ValueError), match="class"):
        intent("chat", **{"class": EARLIER})
