"""The console's views. Each polls its own route, and only while it is open."""

from typing import Any

from tui.views.atlas import AtlasView
from tui.views.batches import BatchesView
from tui.views.events import EventsView
from tui.views.intents import IntentsView
from tui.views.links import LinksView
from tui.views.live import LiveView
from tui.views.plans import PlansView
from tui.views.report import ReportView
from tui.views.usage import UsageView
from tui.views.view import TableView
from tui.views.workers import WorkersView

VIEWS: tuple[type[LiveView | IntentsView | AtlasView | TableView[Any, Any]], ...]
VIEWS = (
    LiveView,
    IntentsView,
    PlansView,
    WorkersView,
    LinksView,
    EventsView,
    UsageView,
    AtlasView,
    ReportView,
    BatchesView,
)
