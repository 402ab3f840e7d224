"""Each view's whole screen. After a deliberate change, run pytest with --snapshot-update and read the diff."""

import pytest

from tests.tui.driver import running

VIEWS = {
    "live": ["800ms┤", "#2 why", "r roll back"],
    "intents": ["2s┤", "error budget", "y yaml"],
    "plans": ["predicted", "r roll back"],
    "workers": ["Formats"],
    "links": ["shaped to"],
    "events": ["UTC"],
    "usage": ["cache size"],
    "atlas": ["on the frontier"],
    "report": ["gateway was lost", "t time"],
    "batches": ["800/2,000", "after its window"],
}


@pytest.mark.parametrize("size", [(80, 24), (120, 36)], ids=["80x24", "120x36"])
async def test_every_view(api, snapshot, size):
    async with running(api, size) as console:
        for key, (name, words) in enumerate(VIEWS.items(), 1):
            console.type(str(key % 10))
            await console.sees(*words, "q quit", without=["Loading"])
            assert await console.settled() == snapshot(name=name)


async def test_the_report_goes_through_its_time_ranges(api):
    async with running(api, (80, 24)) as console:
        console.type("9")
        for since in ("24h", "7d", "30d"):
            await console.until(lambda since=since: api.reported[-1:] == [since])
            console.type("t")
        await console.until(lambda: api.reported[-1] == "1h")
