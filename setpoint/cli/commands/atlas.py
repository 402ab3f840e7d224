"""`setpoint atlas`."""

from typing import Annotated

import typer

from setpoint.client.rest import Client
from setpoint.terminal.options import Json
from setpoint.terminal.output import console, print_json, say, table, warn
from tui.widgets import atlas_plot

IDLE_CLIENTS = 0.5
PLOT_WIDTH, PLOT_HEIGHT = 100, 18


def atlas(
    client: Client,
    measure: Annotated[bool, typer.Option(help="Measure a few points, if the cluster is idle.")] = True,
    as_json: Json = False,
) -> None:
    """Plot the frontier of latency, throughput, cost and quality.

    The twin predicts every measured format. Points are measured in the present one, as class `default`.

    Examples:
      setpoint atlas
      setpoint atlas --no-measure --json
    """
    found, gateway = client.atlas(), client.inference_url()
    present = next(point for point in found.points if point.kind == "present")
    if measure and present.clients >= IDLE_CLIENTS:
        warn("the cluster is in use, so no points were measured")
    elif measure:
        from setpoint.cli.measured_points import measure_points

        found = found.with_points(measure_points(found, present, gateway))
    if as_json:
        print_json(found)
        return
    say(f"The time for a request of {found.prompt_tokens} prompt and {found.output_tokens} output tokens:", "")
    say(atlas_plot.plot(found, min(console().width, PLOT_WIDTH), PLOT_HEIGHT), "")
    say(table(atlas_plot.HEADINGS, atlas_plot.rows(found)))
    if found.twin_error is not None:
        say("", f"In recent plans the twin's predictions were off by {found.twin_error:.0%} (the median).")
