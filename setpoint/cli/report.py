"""Whether the promises were kept."""

import csv
import sys
from typing import Annotated

import typer

from intent.errors import InputError
from intent.report import ClassReport, ObjectiveReport, Report
from setpoint.cli.options import Json, Since, State, Until, Url, connect
from setpoint.cli.output import moment, print_json, say, table
from tui import reporting


def report(
    since: Since = None,
    until: Until = None,
    only: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this; may be repeated.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each objective, in base units.")] = False,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Show what each class got, with the outages and the plans.

    By default it covers 24 hours. The objectives are those of the intents that are stored now.

    Examples:
      setpoint report
      setpoint report --since 30d --class chat
      setpoint report --since 2026-03-01T22:00 --until 2026-03-02T06:00 --csv
    """
    if as_csv and as_json:
        raise InputError("--csv and --json are two forms of the same result; choose one")
    with connect(url, state) as client:
        found = client.report(since, until, only or ())
    if as_json:
        print_json(found)
    elif as_csv:
        _write_csv(found)
    else:
        _print(found)


def _write_csv(found: Report) -> None:
    """Names begin with a letter or a digit, so no spreadsheet takes one for a formula."""
    of_class = [
        field.alias or name for name, field in ClassReport.model_fields.items() if field.annotation in (int, str)
    ]
    of_objective = [name for name in ObjectiveReport.model_fields if name != "attainments"]
    columns = ["since", "until", *of_class, *of_objective]
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    period = {"since": found.since.isoformat(), "until": found.until.isoformat()}
    for own in found.classes:
        row = period | own.model_dump()
        writer.writerows(row | objective for objective in [each.model_dump() for each in own.objectives] or [{}])


def _print(found: Report) -> None:
    say(f"From {moment(found.since)} to {moment(found.until)}", "")
    if found.classes:
        say(table(reporting.COLUMNS, reporting.rows(found)))
    else:
        say("No class had traffic or an intent.")
    if plots := list(reporting.plots(found)):
        say("", table(("", "over time"), plots), reporting.legend(found))
    say("", *(["Outages:"] if found.outages else ["No outages."]))
    say(*(f"  {moment(outage.start)}  {reporting.outage_words(outage)}" for outage in found.outages))
    say(*(["Plans:"] if found.plans else ["No plans."]))
    say(*(f"  {moment(plan.created_at)}  {reporting.plan_words(plan)}" for plan in found.plans))
