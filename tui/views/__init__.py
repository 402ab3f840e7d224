"""The console's views. Each asks the server its own question, and only while it is open."""

from typing import Any

from tui.views.atlas import AtlasView
from tui.views.events import Events
from tui.views.intents import Intents
from tui.views.links import Links
from tui.views.live import Live
from tui.views.plans import Plans
from tui.views.report import ReportView
from tui.views.usage import UsageView
from tui.views.view import Listing
from tui.views.workers import Workers

VIEWS: tuple[type[Live | Intents | AtlasView | Listing[Any, Any]], ...]
VIEWS = (Live, Intents, Plans, Workers, Links, Events, UsageView, AtlasView, ReportView)
