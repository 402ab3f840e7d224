"""Which functions a chat offers the model, from `tools` or the older `functions`, and whether it must call one."""

from typing import NamedTuple

from engine.gateway.api.bodies import AllowedToolsChoice, ChatBody, Function, FunctionName, NamedChoice
from engine.gateway.errors import invalid


class Toolset(NamedTuple):
    shown: tuple[Function, ...] = ()  # in the prompt
    callable: tuple[Function, ...] = ()
    forced: bool = False
    parallel: bool = False
    param: str = "tools"


def toolset(body: ChatBody) -> Toolset:
    """Raises an ApiError if the choice does not fit the tools."""
    if body.tools and body.functions:
        raise invalid("give tools or functions, not both", "functions")
    param = "functions" if body.functions else "tools"
    functions = tuple(body.functions or [tool.function for tool in body.tools or ()])
    choice_param = "tool_choice" if body.tool_choice else "function_call"
    parallel = body.parallel_tool_calls is not False and not body.functions

    def named(*names: str) -> tuple[Function, ...]:
        if missing := set(names) - {function.name for function in functions}:
            raise invalid(f"{choice_param} names {min(missing)}, which is not in {param}", choice_param)
        return tuple(function for function in functions if function.name in names)

    match body.tool_choice or body.function_call:
        case "none":
            return Toolset()
        case "required":
            tools = Toolset(functions, functions, True, False, param)
        case NamedChoice(FunctionName(name)) | FunctionName(name):
            tools = Toolset(functions, named(name), True, False, param)
        case AllowedToolsChoice(allowed):
            subset = named(*(tool.function.name for tool in allowed.tools))
            tools = Toolset(subset, subset, allowed.mode == "required", parallel, param)
        case _:
            tools = Toolset(functions, functions, False, parallel, param)
    if tools.forced and not tools.callable:
        raise invalid("tool_choice is required, but there are no tools", "tool_choice")
    return tools
