"""The planner's tools for an operator's own agent."""

from importlib.util import find_spec
from typing import Annotated

import typer

from setpoint.client.rest import Client
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure


def mcp(
    client: Client,
    allow_propose: Annotated[bool, typer.Option("--allow-propose", help="Let the agent submit plans.")] = False,
    as_json: Json = False,
) -> None:
    """Serve the planner's tools by MCP, on standard input and output.

    The tools only read, unless --allow-propose is given and the token is an operator's. The output is always JSON.

    Examples:
      setpoint mcp
      setpoint mcp --allow-propose
    """
    if find_spec("mcp") is None:
        raise Failure("this needs the MCP SDK; install Setpoint with the extra `mcp`, or run `pip install mcp`")
    from setpoint.mcp_server import create_server, serve_on_stdio

    serve_on_stdio(create_server(client, allow_propose))
