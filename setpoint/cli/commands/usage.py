"""What each class has used and cost."""

from typing import Annotated

import typer

from intent.usage import ClassUsage, Usage
from setpoint.client.rest import Client
from setpoint.terminal.options import Json, Since, Until
from setpoint.terminal.output import print_csv, print_json, require_one_form, say, table
from tui.text.reporting import duration
from tui.text.wording import size_text, time_text

_HEADINGS = ("class", "requests", "hit rate", "busy", "spared", "in memory", "on disk", "moved", "share", "cost")


def usage(
    client: Client,
    since: Since = None,
    until: Until = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each class, in base units.")] = False,
    as_json: Json = False,
) -> None:
    """Show each class's KV, the compute that it spared, and its cost.

    By default, counts run from the first start. The bill is divided by engine time and by KV kept in memory.

    Examples:
      setpoint usage
      setpoint usage --since 30d --csv > usage.csv
    """
    require_one_form(as_csv, as_json)
    found = client.usage(since, until)
    if as_json:
        print_json(found)
    elif as_csv:
        _write_csv(found)
    else:
        _print(found)


def _write_csv(found: Usage) -> None:
    columns = [field.alias or name for name, field in ClassUsage.model_fields.items() if name != "curve"]
    period = {"since": found.since.isoformat(timespec="seconds"), "seconds": round(found.seconds)}
    print_csv([*period, *columns], (period | each.model_dump() for each in found.classes))


def _print(found: Usage) -> None:
    say(f"Since {found.since:%Y-%m-%d %H:%M:%S %Z}, {duration(found.seconds)}", "")
    say(table(_HEADINGS, map(_row, found.classes), "No class has had traffic yet."))
    tiers = [
        (each.worker, each.tier, each.format, size_text(each.used_bytes), size_text(each.capacity_bytes))
        for each in found.tiers
        if each.capacity_bytes or each.used_bytes
    ]
    if tiers:
        say("", table(("worker", "tier", "format", "used", "size"), tiers))
    if found.classes and not found.cost_per_hour:
        say("", "For costs, state costPerHour in the cluster file.")


def _row(own: ClassUsage) -> tuple[str, ...]:
    cost = "-" if own.cost_usd is None else f"${own.cost_usd:,.4f}"
    if own.usd_per_million_tokens is not None:
        cost += f" (${own.usd_per_million_tokens:,.2f} a million tokens)"
    return (
        own.traffic_class,
        f"{own.requests:,}",
        "-" if own.cache_hit_rate is None else f"{own.cache_hit_rate:.1%}",
        time_text(own.busy_s),
        time_text(own.avoided_s),
        size_text(own.device_bytes + own.host_bytes),
        size_text(own.disk_bytes),
        size_text(own.offloaded_bytes + own.restored_bytes + own.transfer_bytes),
        f"{own.share:.0%}",
        cost,
    )
