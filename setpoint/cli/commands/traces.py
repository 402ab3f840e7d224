"""Commands about recorded traces."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from intent.errors import InputError, quoted
from intent.units import parse_duration, parse_value
from setpoint.terminal.options import Json, State, Url, connect
from setpoint.terminal.output import working
from setpoint.traffic.hints import DateOrder, Hints, SubagentTimes, TimeUnit

TracePath = Annotated[Path, typer.Argument(metavar="TRACE", help="A trace file, or a folder of agent sessions.")]
TimeUnitOption = Annotated[TimeUnit | None, typer.Option(help="The unit of the trace's times, if they are numbers.")]
BlockSizeOption = Annotated[int | None, typer.Option(min=1, max=10**8, metavar="N", help="The tokens in a block.")]
DateOrderOption = Annotated[DateOrder | None, typer.Option(help="How to read a date like 01/02/2024.")]
SubagentTimesOption = Annotated[SubagentTimes | None, typer.Option(help="From whose start a subagent's times count.")]


def replay(
    trace: TracePath,
    traffic_class: Annotated[str, typer.Option("--class", metavar="NAME", help="The traffic's class.")] = "default",
    inference_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The gateway; by default the server is asked for it.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="1 is as recorded; by default at most a request a second.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Send at most so many requests.")] = None,
    duration: Annotated[str, typer.Option(metavar="TIME", help="Send for at most so long.")] = "60s",
    max_prompt_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="Scale prompts to fit this.")] = 256,
    max_output_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="Scale outputs to fit this.")] = 16,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed shares no cached prefix with this one.")] = 0,
    time_unit: TimeUnitOption = None,
    block_size: BlockSizeOption = None,
    date_order: DateOrderOption = None,
    subagent_times: SubagentTimesOption = None,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Send a recorded trace to the gateway.

    Lengths and time are scaled to suit a small machine, and both factors are printed. Exits 1 if no request succeeds.

    Examples:
      setpoint replay conversation_trace.jsonl --class chat
      setpoint replay sessions/ --class agents --speed 1 --duration 10m --max-prompt-tokens 4096
    """
    from setpoint.cli.replay import run
    from setpoint.traffic.prompts import scaled
    from setpoint.traffic.traces import open_trace

    if speed is not None and not 0 < speed < math.inf:
        raise InputError(f"--speed is {speed}; give a number above 0")
    if not re.fullmatch(r"[!-~]+", traffic_class):
        raise InputError(f"{quoted(traffic_class)} is not a class; use letters, digits and dashes")
    duration_s = parse_duration(duration)
    hints = Hints(time_unit, block_size, date_order, subagent_times)
    with working(f"Reading {trace.name}"):
        workload = scaled(open_trace(trace, hints), max_prompt_tokens, max_output_tokens, seed)
    if inference_url is None:
        with connect(url, state) as client:
            inference_url = client.inference_url()
    run(workload, inference_url, traffic_class, speed, limit, duration_s, as_json)


def capacity(
    trace: TracePath,
    blocks: Annotated[str | None, typer.Option(metavar="N,N...", help="Cache sizes, in the trace's blocks.")] = None,
    target: Annotated[str | None, typer.Option(metavar="RATE", help="Find the least cache with this hit rate.")] = None,
    time_unit: TimeUnitOption = None,
    block_size: BlockSizeOption = None,
    date_order: DateOrderOption = None,
    subagent_times: SubagentTimesOption = None,
    as_json: Json = False,
) -> None:
    """Show a trace's hit rate by cache size, and its shape.

    Exits 1 if no cache reaches the target.

    Examples:
      setpoint capacity conversation_trace.jsonl --blocks 1000,10000,100000
      setpoint capacity sessions/ --target 30%
    """
    from setpoint.cli.capacity import report
    from setpoint.traffic.traces import open_trace

    sizes = None if blocks is None else _sizes(blocks)
    wanted = None if target is None else parse_value("cache_hit_rate", target)
    hints = Hints(time_unit, block_size, date_order, subagent_times)
    with working(f"Reading {trace.name}"):
        recorded = open_trace(trace, hints)
    report(recorded, sizes, wanted, as_json)


def _sizes(written: str) -> list[int]:
    parts = [part.strip().replace("_", "") for part in written.strip(", ").split(",")]
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,17}", part) for part in parts):
        raise InputError(f"--blocks is {quoted(written)}; write whole numbers with commas between, like 1000,10000")
    return [int(part) for part in parts]
