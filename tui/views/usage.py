"""What each class has used and cost, its busiest tenants, and the models that it uses."""

from datetime import datetime
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from intent.usage import ClassUsage, ModelUsage, TenantUsage, Usage, UsageByModel, UsageByTenant
from tui.text.reporting import budgets_left
from tui.text.wording import gauge, plain, share, sheet, size_text, time_text
from tui.views.view import TableView

TENANTS_SHOWN = 20
_Answer = tuple[Usage, UsageByTenant, UsageByModel]


class UsageRow(NamedTuple):
    used: ClassUsage
    since: datetime
    tenants: list[TenantUsage]
    models: list[ModelUsage]  # none if the cluster has only one


class UsageView(TableView[_Answer, UsageRow]):
    NAME = "usage"
    ABOUT = "Tokens, cache and cost of each class"
    EMPTY = "No class has had traffic yet."
    COLUMNS = ("class", "requests", "tokens in", "tokens out", "hits", "cost", "$/Mtok", "of the bill")
    OPTIONAL = ("requests", "hits")
    POLL_INTERVAL_S = 2.0

    def fetch(self) -> _Answer:
        api = self.session.api
        return api.usage(), api.usage_by_tenant("24h"), api.usage_by_model("24h")

    def itemize(self, answer: _Answer) -> dict[str, UsageRow]:
        usage, by_tenant, by_model = answer
        rows = {each.traffic_class: UsageRow(each, usage.since, [], []) for each in usage.classes}
        for tenant in by_tenant.tenants:
            for name in rows.keys() & tenant.classes:
                if len(rows[name].tenants) < TENANTS_SHOWN:
                    rows[name].tenants.append(tenant)
        for model in by_model.models if len(by_model.models) > 1 else ():
            for name in rows.keys() & model.classes:
                rows[name].models.append(model)
        return rows

    def row(self, item: UsageRow) -> tuple[Text | str, ...]:
        used = item.used
        return (
            plain(used.traffic_class, "bold"),
            *(f"{count:,}" for count in (used.requests, used.prompt_tokens, used.output_tokens)),
            share(used.cache_hit_rate),
            "-" if used.cost_usd is None else f"${used.cost_usd:,.{2 if used.cost_usd >= 1 else 4}f}",
            "-" if used.usd_per_million_tokens is None else f"{used.usd_per_million_tokens:,.2f}",
            gauge(used.share),
        )

    def describe(self, item: UsageRow) -> Table:
        used = item.used
        held = {"device": used.device_bytes, "host": used.host_bytes, "disk": used.disk_bytes}
        moved = {"offloaded": used.offloaded_bytes, "restored": used.restored_bytes, "sent": used.transfer_bytes}
        curve = [Text.assemble(f"{size_text(point.bytes):>8} ", gauge(point.hit_rate, 30)) for point in used.curve]
        return sheet(
            {
                "Class": [f"{used.traffic_class}, since {item.since.astimezone():%Y-%m-%d %H:%M}"],
                "Engine": [f"took {time_text(used.busy_s)}; cache hits spared {time_text(used.avoided_s)}"],
                "KV held": [", ".join(f"{tier} {size_text(size)}" for tier, size in held.items())],
                "KV moved": [", ".join(f"{way} {size_text(size)}" for way, size in moved.items())],
                "Cost": ["unknown: state costPerHour in the cluster file" if used.cost_usd is None else ""],
                "Tenants,\nlast 24h": list(map(_tenant_line, item.tenants)),
                "Models, all\nclasses, 24h": list(map(_model_line, item.models)),
                "Hits by\ncache size": Text("\n").join(curve),
            }
        )


def _model_line(own: ModelUsage) -> str:
    cost = "" if own.cost is None else f", ${own.cost:,.4f}"
    return f"{own.model}: {own.prompt_tokens:,} in, {own.output_tokens:,} out{cost}"


def _tenant_line(own: TenantUsage) -> str:
    left = f"; {budgets_left(own)} left" if own.budgets else ""
    return f"{own.tenant}: {own.prompt_tokens:,} in, {own.output_tokens:,} out{left}"
