import time

import pytest

import tui.app
import tui.dialogs
import tui.editor
import tui.poller
from tests.tui.stand_in import StandIn


@pytest.fixture(autouse=True)
def brisk_and_in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tui.app, "REFRESH_S", 0.2)
        patch.setattr(tui.poller, "STALE_AFTER_S", 600)
        patch.setattr(tui.dialogs, "QUIET_BEFORE_YES_S", 0)
        patch.setattr(tui.editor, "CHECK_AFTER_S", 0.05)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield patch
    time.tzset()


@pytest.fixture
def api():
    api = StandIn()
    yield api
    api.answering.set()
