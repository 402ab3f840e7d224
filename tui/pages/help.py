"""The keys, and how to read a plot."""

from collections.abc import Mapping

from rich.console import Group
from rich.text import Text

from tui.text.wording import sheet

LEGEND = (
    "In a plot, the line is the value over the intent's window, the faint dots are the last few seconds, "
    "the dashed line is the target, and each upright marked #N is a plan."
)


def help_page(keys: Mapping[str, str], views: int) -> Group:
    moving = {
        f"1-{views}": "Open a view",
        "↑ ↓ j k g G": "Move in a table; tab goes to the next pane",
        "enter": "Open the chosen row in full: why an intent is missed",
    }
    return Group(sheet({key: [about] for key, about in {**moving, **keys}.items()}), Text(), Text(LEGEND))
