"""Every change, with its diff and its reason."""

from rich.console import Group
from rich.text import Text

from planner.model.plan import Plan
from tui.api import LISTED_PLANS
from tui.pages.plan import plan_page
from tui.text.wording import PLAN_COLUMNS, plan_row
from tui.views.view import TableView


class PlansView(TableView[list[Plan], Plan]):
    NAME = "plans"
    ABOUT = "Each change's diff, reason and effect"
    EMPTY = "No plans yet. Each change will be listed here, with its reason."
    COLUMNS = PLAN_COLUMNS
    NEWEST_FIRST = True

    @property
    def plan(self) -> Plan | None:
        return self.chosen

    def fetch(self) -> list[Plan]:
        return self.session.api.plans(LISTED_PLANS)

    def itemize(self, answer: list[Plan]) -> dict[str, Plan]:
        return {str(plan.id): plan for plan in reversed(answer)}

    def row(self, item: Plan) -> tuple[Text, ...]:
        return plan_row(item)

    def describe(self, item: Plan) -> Group:
        return plan_page(item, self.session.status)
