"""Commands that show and cancel batch jobs."""

from typing import Annotated

import typer

from setpoint.client.rest import Client
from setpoint.terminal.options import Group, Json
from setpoint.terminal.output import print_result, table
from tui.text import batches as wording


def list_batches(client: Client, as_json: Json = False) -> None:
    """List the jobs, with their progress and their expected end.

    Examples:
      setpoint batch list
    """
    jobs = client.batches()
    rows = [(*wording.cells(job), job.waiting) for job in jobs]
    print_result(as_json, {"batches": jobs}, table((*wording.COLUMNS, "waiting"), rows, wording.NO_JOBS))


def cancel_batch(
    client: Client,
    job: Annotated[str, typer.Argument(metavar="JOB", help="Its id, whole or as `batch list` shows it.")],
    as_json: Json = False,
) -> None:
    """Cancel a job. Its owner keeps the results that it has so far.

    Examples:
      setpoint batch cancel batch_3f9a01c2
    """
    cancelled = client.cancel_batch(job)
    print_result(as_json, cancelled, f"{cancelled.id} is {cancelled.status}")


batch = Group("List and cancel batch jobs.", {"list": list_batches, "cancel": cancel_batch})
