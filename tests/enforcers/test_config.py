"""Knobs' declarations, and the differences between configurations."""

import pytest

from enforcers.config import Configuration, spec_of
from engine.knobs import ClassKnobs, Controls, KnobSpec, WorkerKnobs, knob

KNOBS = WorkerKnobs(classes={"a.b": ClassKnobs()})
CURRENT = Configuration(workers={"p0": KNOBS, "d0": KNOBS})


@pytest.mark.parametrize(
    ("target", "path", "controls"),
    [
        ("worker/p0", "classes.a.b.max_running", Controls.THROTTLE),
        ("worker/p0", "max_running", Controls.OTHER),
        ("gateway", "classes.a.max_in_flight", Controls.SHEDDING),
        ("link/up", "classes.copy (10.0.0.0/8).guarantee_bit_s", Controls.RESERVATION),
    ],
)
def test_a_knob_is_looked_up_by_its_target_and_its_path(target, path, controls):
    assert spec_of(target, path).controls is controls


def test_a_knob_that_only_a_stored_plan_names_declares_nothing():
    assert spec_of("worker/p0", "classes.a.retired") == KnobSpec()


def test_a_misspelt_property_is_an_error():
    with pytest.raises(ValueError, match="lossey"):
        knob("Anything.", lossey=True)


def test_the_difference_names_each_knob_once():
    wanted = CURRENT.overlaid({"worker/p0": {"classes.a.b.chunk": 32}, "worker/d0": {"token_budget": 64}})
    assert list(CURRENT.differences(wanted)) == [
        ("worker/p0", "classes.a.b.chunk", 65536, 32),
        ("worker/d0", "token_budget", 512, 64),
    ]


@pytest.mark.parametrize(
    "settings",
    [{"worker/x": {"token_budget": 64}}, {"worker/p0": {"token_budget": 1}}, {"worker/p0": {"classes.c.chunk": 8}}],
)
def test_settings_that_are_out_of_bounds_or_name_nothing_are_refused(settings):
    with pytest.raises(ValueError, match=r"there is no|greater than"):
        CURRENT.overlaid(settings)
