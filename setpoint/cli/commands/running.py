"""Commands that run Setpoint on this machine, or ask whether it can."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from engine.ipc.tls import Certificate
from intent.errors import InputError
from setpoint.cli.commands.traces import BlockSizeOption, DateOrderOption, SubagentTimesOption, TimeUnitOption
from setpoint.cli.files import read_file
from setpoint.terminal.options import Json, State, Url, connect, state_dir
from setpoint.terminal.output import REFUSED, Failure, print_result, table
from setpoint.traffic.hints import Hints

_MARKS = {"ok": ("✓", "green"), "limited": ("!", "yellow"), "broken": ("✗", "bold red")}


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Narrate in lines, without the console.")] = False,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the traffic from this trace.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Serve this hub name, folder or GGUF file.")] = None,
    time_unit: TimeUnitOption = None,
    block_size: BlockSizeOption = None,
    date_order: DateOrderOption = None,
    subagent_times: SubagentTimesOption = None,
    as_json: Json = False,
) -> None:
    """Watch the whole loop on this machine.

    Examples:
      setpoint demo
      setpoint demo --headless --json --trace conversation_trace.jsonl
    """
    from engine.checkpoint import ModelError
    from setpoint.demo.run import run

    hints = Hints(time_unit, block_size, date_order, subagent_times)
    try:
        raise typer.Exit(run(headless or not _has_terminal(), as_json, trace, hints, model))
    except ModelError as error:
        raise Failure(str(error)) from error


def serve(
    file: Annotated[str | None, typer.Option("--file", "-f", metavar="CLUSTER", help="The cluster file.")] = None,
    state: State = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where both ports listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The control port.")] = 8700,
    inference_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The OpenAI port.")] = 8000,
    inference_host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="If it differs from --host.")] = None,
    open_inference: Annotated[
        bool, typer.Option("--open-inference", help="Allow inference beyond loopback with no API keys.")
    ] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve TLS on both ports, with this chain.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    allow_env: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLE=URL", help="An applied cluster may send this key there.")
    ] = None,
    allow_folder: Annotated[
        list[Path] | None, typer.Option(metavar="FOLDER", help="An applied cluster may name paths in this folder.")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"],
        typer.Option(envvar="SETPOINT_LOG_FORMAT", case_sensitive=False, help="Of every process."),
    ] = "text",
) -> None:
    """Run the control plane, the gateway and the workers.

    Without a cluster file it runs one embedded worker.

    Examples:
      setpoint serve
      setpoint serve -f cluster.yaml --state /var/lib/setpoint
      setpoint serve -f cluster.yaml --host 0.0.0.0 --tls-cert chain.pem --tls-key key.pem
    """
    from engine.process.logs import FORMAT_VARIABLE
    from intent.cluster.schema import Cluster
    from intent.files.documents import read_cluster
    from setpoint.control.pins import check_pin

    if port == inference_port:
        raise InputError(f"--port and --inference-port are both {port}; give each its own")
    cluster = Cluster() if file is None else read_cluster(*read_file(file), check_pin)
    certificate = _certificate(tls_cert, tls_key)
    os.environ[FORMAT_VARIABLE] = log_format  # the processes that it starts inherit this

    from setpoint.access.allowlist import Allowlist
    from setpoint.access.exposure import Exposure
    from setpoint.serve import serve as run

    exposure = Exposure(inference_host, certificate, open_inference)
    allowlist = Allowlist.of_options(allow_env or (), allow_folder or ())
    run(cluster, state_dir(state), host, port, inference_port, exposure, allowlist)


def tui(
    read_only: Annotated[bool, typer.Option("--read-only", help="Offer nothing that changes anything.")] = False,
    url: Url = None,
    state: State = None,
) -> None:
    """Open the console.

    Examples:
      setpoint tui
      SETPOINT_TOKEN=... setpoint tui --url http://gpu-1:8700
    """
    if not _has_terminal():
        raise InputError("the console needs a terminal; `setpoint status` and `setpoint history` print the same")
    from tui.app import Console

    with connect(url, state) as client:
        app = Console(client, read_only=read_only)
        app.run()
    raise typer.Exit(app.return_code or 0)


def doctor(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Say what this machine can do, and how to mend the rest.

    Exits 1 only if something would stop `serve`.

    Examples:
      setpoint doctor
    """
    from setpoint.doctor import examine
    from setpoint.lab.namespaces import unavailable

    with connect(url, state) as client:
        results = examine(state_dir(state), client, unavailable())
    rows = [
        (Text(*_MARKS[each.state]), name, f"{each.found}\n→ {each.mend}" if each.mend else each.found)
        for name, each in results.items()
    ]
    checks = [{"name": name, **each._asdict()} for name, each in results.items()]
    print_result(as_json, {"checks": checks}, table(("", "check", "found"), rows))
    if any(each.state == "broken" for each in results.values()):
        raise typer.Exit(REFUSED)


def _certificate(chain: Path | None, key: Path | None) -> Certificate | None:
    if not (chain or key):
        return None
    if not (chain and key):
        raise InputError("--tls-cert and --tls-key go together")
    certificate = Certificate(chain.absolute(), key.absolute())
    try:
        certificate.serving()
    except ValueError as error:
        raise InputError(str(error)) from None
    return certificate


def _has_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()
