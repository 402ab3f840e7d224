from rich.console import Console

from intent.usage import BudgetLeft, ModelUsage, TenantUsage, Usage, UsageByModel, UsageByTenant
from tests.tui.stand_in import NOW, USED
from tui.views.usage import UsageView


def test_a_class_lists_its_own_tenants_and_models():
    stated = {"class": USED.traffic_class, "per": "tenant", "metric": "tokens", "period": "day", "resets_at": NOW}
    counts = {"requests": 1, "prompt_tokens": 1000, "output_tokens": 250, "cost": None}
    budget = BudgetLeft(limit=1e6, used=1250, left=998_750, **stated)
    tenants = [
        TenantUsage(tenant="acme", classes=[USED.traffic_class], budgets=[budget], **counts),
        TenantUsage(tenant="elsewhere", classes=["another"], **counts),
    ]
    usage = Usage(since=NOW, until=NOW, seconds=60, cost_per_hour=0, classes=[USED])
    models = [ModelUsage(model=each.tenant.upper(), classes=each.classes, **counts) for each in tenants]
    by_tenant, by_model = (
        UsageByTenant(since=NOW, until=NOW, tenants=tenants),
        UsageByModel(since=NOW, until=NOW, models=models),
    )
    [row] = UsageView.itemize(None, (usage, by_tenant, by_model)).values()
    console = Console(width=120)
    with console.capture() as captured:
        console.print(UsageView.describe(None, row))
    assert "acme: 1,000 in, 250 out; 998.75k of 1M tokens/day left" in captured.get()
    assert "ACME: 1,000 in, 250 out" in captured.get()
    assert "elsewhere" not in captured.get().lower()
