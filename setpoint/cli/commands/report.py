"""Whether the promises were kept."""

from typing import Annotated

import typer

from intent.report import ClassReport, ObjectiveReport, Report
from setpoint.client.rest import Client
from setpoint.terminal.options import Json, Since, Until
from setpoint.terminal.output import moment, print_csv, print_json, require_one_form, say, table
from tui.text import reporting


def report(
    client: Client,
    since: Since = None,
    until: Until = None,
    only: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this; may be repeated.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each objective, in base units.")] = False,
    as_json: Json = False,
) -> None:
    """Show what each class got, with the outages and the plans.

    By default it covers 24 hours. The objectives are those of the intents that are stored now.

    Examples:
      setpoint report
      setpoint report --since 30d --class chat
      setpoint report --since 2026-03-01T22:00 --until 2026-03-02T06:00 --csv
    """
    require_one_form(as_csv, as_json)
    found = client.report(since, until, only or ())
    if as_json:
        print_json(found)
    elif as_csv:
        _write_csv(found)
    else:
        _print(found)


def _write_csv(found: Report) -> None:
    of_class = [
        field.alias or name for name, field in ClassReport.model_fields.items() if field.annotation in (int, str)
    ]
    of_objective = [name for name in ObjectiveReport.model_fields if name != "attainments"]
    period = {"since": found.since.isoformat(), "until": found.until.isoformat()}
    rows = (
        period | own.model_dump() | objective
        for own in found.classes
        for objective in [each.model_dump() for each in own.objectives] or [{}]
    )
    print_csv([*period, *of_class, *of_objective], rows)


def _print(found: Report) -> None:
    say(f"From {moment(found.since)} to {moment(found.until)}", "")
    say(table(reporting.COLUMNS, reporting.rows(found), "No class had traffic or an intent."))
    if plots := list(reporting.plots(found)):
        say("", table(("", "over time"), plots), reporting.legend(found))
    say("", "Outages:" if found.outages else "No outages.")
    say(*(f"  {moment(outage.start)}  {reporting.outage_words(outage)}" for outage in found.outages))
    say("Plans:" if found.plans else "No plans.")
    say(*(f"  {moment(plan.created_at)}  {reporting.plan_words(plan)}" for plan in found.plans))
