import pytest

from planner.desired import Desired
from planner.preview import warnings
from tests.support.world import START, intent, site

LINKS_ONLY = site(workers=[], links=[{"name": "kv", "interface": "eth1", "capacity": 100e6}])


@pytest.mark.parametrize(
    ("name", "match", "warned"), [("backup", None, True), ("backup", {"port": 873}, False), ("default", None, False)]
)
def test_a_cap_that_no_packet_can_meet_gets_a_warning(name, match, warned):
    capped = [intent(name, "bandwidth <= 20Mbit/s", match=match)]
    said = list(warnings(Desired(LINKS_ONLY, {}).amended(capped, [], START), capped))
    assert ["give it a match" in line for line in said] == [True] * warned
