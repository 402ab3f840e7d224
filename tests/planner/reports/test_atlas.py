"""The atlas against arithmetic."""

import pytest

from planner.reports.atlas import AtlasInputs
from tests.support.world import World, intent, step_s
from tui.widgets import atlas_plot


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), costPerHour=3.6, planner={"mode": "frozen"})
    world.controller.amend([intent("default", "quality_loss <= 2%")])
    world.periodic["chat"] = (1.0, 40, 10)
    world.run(30)
    return AtlasInputs.of(world.controller.desired, world.controller.assurance.metrics).atlas([])


def point(atlas, kind, formats, clients=None):
    return next(p for p in atlas.points if (p.kind, p.formats) == (kind, formats) and clients in (None, p.clients))


def test_one_client_gets_one_prefill_step_and_then_a_step_a_token(atlas):
    lone, first_s, gap_s = point(atlas, "predicted", "int8", 1), step_s("int8", 1, 40), step_s("int8", 1, 1)
    assert (atlas.prompt_tokens, atlas.output_tokens) == (40, 10)
    assert (lone.ttft_s, lone.tpot_s) == pytest.approx((first_s, gap_s), rel=0.02)
    assert lone.tokens_per_s == pytest.approx(10 / (first_s + 9 * gap_s), rel=0.02)
    assert lone.usd_per_million_tokens == pytest.approx(0.001 * (first_s + 9 * gap_s) / 50 * 1e6, rel=0.02)


def test_the_present_point_is_what_the_gateway_measured(atlas):
    present = point(atlas, "present", "fp32")
    assert (present.ttft_s, present.tokens_per_s) == pytest.approx((step_s("fp32", 1, 40), 10), rel=0.05)


def test_a_format_that_is_slower_and_no_better_is_off_the_frontier_and_one_over_budget_says_so(atlas):
    assert {each.formats for each in atlas.points if each.on_frontier} == {"bf16", "int8", "int4"}
    assert {each.formats for each in atlas.points if not each.allowed} == {"int4"}
    assert {row[-1] for row in atlas_plot.rows(atlas) if row[1] == "int4"} == {"over the quality budget, or pinned"}


def test_the_plot_fits_its_space_and_puts_the_fastest_point_last(atlas):
    lines = atlas_plot.plot(atlas, 60, 15).plain.splitlines()
    assert len(lines) == 15
    assert max(map(len, lines)) == 60
    assert {line[-1] for line in lines[:12]} == {" ", "D"}
