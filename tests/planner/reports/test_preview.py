from dataclasses import replace

import pytest
from msgspec.structs import replace as with_fields

from planner.model.desired import Desired
from planner.model.notes import site_notes
from planner.reports.preview import warnings
from tests.support.world import START, intent, site

LINKS_ONLY = site(workers=[], links=[{"name": "kv", "interface": "eth1", "capacity": 100e6}])


@pytest.mark.parametrize(
    ("name", "match", "warned"), [("backup", None, True), ("backup", {"port": 873}, False), ("default", None, False)]
)
def test_a_cap_that_no_packet_can_meet_gets_a_warning(name, match, warned):
    capped = [intent(name, "bandwidth <= 20Mbit/s", match=match)]
    said = list(warnings(Desired(LINKS_ONLY, {}).with_intents(capped, [], START), capped))
    assert ["give it a match" in line for line in said] == [True] * warned


@pytest.mark.parametrize(
    ("host", "interface", "crosses"),
    [("127.0.0.1", "lo", True), ("127.0.0.1", "eth1", False), ("10.0.0.2", "eth1", True), ("10.0.0.2", "lo", False)],
)
def test_the_link_that_kv_crosses_is_found_or_its_lack_is_noted(host, interface, crosses):
    workers = [{"name": "p0", "role": "prefill"}, {"name": "d0", "role": "decode"}]
    split = site(workers=workers, links=[{"name": "kv", "interface": interface, "capacity": 100e6}])
    prefill = with_fields(split.workers["p0"], role="prefill")
    decode = with_fields(split.workers["d0"], role="decode", kv_address=(host, 7100))
    split = replace(split, workers={"p0": prefill, "d0": decode})
    assert split.kv_link == (split.cluster.links[0] if crosses else None)
    assert any("KV crosses none" in note for note in site_notes(split)) != crosses
