import json

import pytest

from engine.gateway.output.text import ToolCallDelta, joined
from engine.gateway.output.toolcalls import AutoToolCallParser

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PARAMETERS = {"properties": {"at": {"$ref": "#/$defs/Place"}}, "required": ["at"], "$defs": {"Place": PLACE}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The sky", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "clock"}},
]
WEATHER = '{"name": "weather", "arguments": {"at": {"city": "Köln }"}}}'
CLOCK = '{"name": "clock", "arguments": {}}'
STRICT = [{"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS]
WRONG = WEATHER.replace("city", "town")
LLAMA = WEATHER.replace('{"name"', '{"type": "function", "name"').replace("arguments", "parameters")
PERSON = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
IN_COLOGNE = ("weather", {"at": {"city": "Köln }"}})


async def ask(rig, stream, **fields):
    return await rig.message(stream, **{"tools": TOOLS} | fields)


def tagged(call):
    return f"<tool_call>\n{call}\n</tool_call>"


def calls(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_forced_call(rig, stream):
    rig.says(WEATHER)
    choice = await ask(rig, stream, tool_choice="required")
    assert (choice.finish_reason, calls(choice)) == ("tool_calls", [("weather", {"at": {"city": "Köln }"}})])
    assert not choice.message.content


async def test_a_forced_choice_allows_exactly_the_right_calls(rig):
    rig.says(CLOCK)
    texts = [WEATHER, CLOCK, WRONG, CLOCK.replace("{}", '{"a": 1}')]
    await rig.chat(tools=TOOLS, tool_choice="required")
    assert list(map(rig.allows, texts)) == [True, True, False, False]
    await rig.chat(tools=TOOLS, tool_choice={"type": "function", "function": {"name": "clock"}})
    assert list(map(rig.allows, texts)) == [False, True, False, False]


@pytest.mark.parametrize("stream", [False, True])
async def test_calls_that_the_model_chooses(rig, stream):
    rig.says(f"Let me see.<tool_call>\n{WEATHER}\n</tool_call>\n<tool_call>{CLOCK}</tool_call>\n")
    choice = await ask(rig, stream)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Let me see.")
    assert calls(choice) == [("weather", {"at": {"city": "Köln }"}}), ("clock", {})]
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert rig.worker.submits[0].sampling.grammar is None
    assert len(calls(await ask(rig, stream, parallel_tool_calls=False))) == 1


async def test_choice_none_hides_the_tools(rig):
    rig.says(CLOCK)
    choice = await ask(rig, False, tool_choice="none")
    assert (choice.finish_reason, choice.message.content) == ("stop", CLOCK)
    assert "weather" not in rig.tokenizer.decode(rig.worker.submits[0].prompt)


def read(text, step):
    reader = AutoToolCallParser({"clock"}, parallel=True)
    parts = [reader.feed(text[at : at + step], False) for at in range(0, len(text), step)] + [reader.feed("", True)]
    return joined(parts)[:2]


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_what_only_looks_like_a_call_stays_content(step):
    for text in [
        "a < b <tool",
        "<tool_call>not JSON</tool_call> then",
        '<tool_call>{"name": "unknown", "arguments": {}}</tool_call>',
        '<tool_call>{"name": ["clock"]}</tool_call>',
        '<tool_call>{"name": "clock", "argum',
        ' {"name": "Ada", "age": 36}',
        '{"na',
        "  ",
    ]:
        assert read(text, step) == (text, [])
    assert read('{ "name": "clock", "parameters": {"a": 1}}', step) == ("", [ToolCallDelta("clock", '{"a": 1}')])


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_the_bare_calls_of_llama_and_mistral(step):
    call = ToolCallDelta("clock", "{}")
    assert read('{"type": "function", "name": "clock", "parameters": {}}', step) == ("", [call])
    for several in f"[{CLOCK}, {CLOCK}]", f"{CLOCK}; {CLOCK}", f"{CLOCK}\n{CLOCK}":
        assert read(several, step) == ("", [call, call])
    for content in f"{CLOCK} is how to call it", "[1, 2]", '{"type": "function", "name": "other"}':
        assert read(content, step) == (content, [])


@pytest.mark.parametrize("step", [1, 1000])
def test_a_tag_in_the_arguments_does_not_end_the_call(step):
    arguments = json.dumps({"text": 'say "</tool_call>"'})
    assert read(tagged(CLOCK.replace("{}", arguments)), step) == ("", [ToolCallDelta("clock", arguments)])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("said", "choice"), [(WEATHER, "required"), (tagged(WEATHER), "auto"), (LLAMA, "auto")])
async def test_a_stop_string_does_not_cut_a_call(rig, stream, said, choice):
    rig.says(said)
    answer = await ask(rig, stream, tool_choice=choice, stop=["ln", "\n"])
    assert (answer.finish_reason, calls(answer)) == ("tool_calls", [IN_COLOGNE])


async def test_beside_a_format_the_model_may_call_or_answer_in_the_format(rig):
    fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PERSON}}}
    for said, content, called in [
        (tagged(WEATHER) + "\n" + tagged(CLOCK), None, [IN_COLOGNE, ("clock", {})]),
        (WEATHER, None, [IN_COLOGNE]),
        (LLAMA, None, [IN_COLOGNE]),
        ('{"name": "Ada"}', '{"name": "Ada"}', []),
        ('{"name": "clock"}', '{"name": "clock"}', []),
    ]:
        rig.says(said)
        choice = await ask(rig, False, **fields)
        assert (choice.message.content, calls(choice), rig.allows(said)) == (content, called, True)
    assert not any(map(rig.allows, ["Sunny", '{"age": 1}', tagged(WRONG), ""]))


async def test_strict_tools_hold_calls_to_their_schemas_and_leave_text_free(rig):
    rig.says("Sunny")
    await ask(rig, False, tools=STRICT)
    texts = ["Sunny", '{"name": "Ada"}', "[1] a < b", f"So: {tagged(WEATHER)}\n{tagged(CLOCK)} done", WEATHER, LLAMA]
    assert [text for text in [*texts, f"[{WEATHER}, {CLOCK}]"] if not rig.allows(text)] == []
    wrong = [tagged(WRONG), f"So: {tagged(WRONG)}", WRONG, f"[{WRONG}]", f"{CLOCK}; {WRONG}", tagged("no JSON")]
    assert list(filter(rig.allows, [*wrong, LLAMA.replace("city", "town")])) == []
    rig.says('{"name": "weather"}')
    assert calls(await ask(rig, False, tools=STRICT)) == []


async def test_allowed_tools_narrow_the_choice(rig):
    def allowed(mode):
        only = [{"type": "function", "function": {"name": "clock"}}]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": only}}

    rig.says(CLOCK)
    assert calls(await ask(rig, False, tool_choice=allowed("required"))) == [("clock", {})]
    assert (rig.allows(CLOCK), rig.allows(WEATHER)) == (True, False)
    assert calls(await ask(rig, False, tool_choice=allowed("auto"))) == [("clock", {})]
    assert "weather" not in rig.prompt()
    rig.says(WEATHER)
    assert calls(await ask(rig, False, tool_choice=allowed("auto"))) == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("function_call", ["auto", {"name": "weather"}])
async def test_functions_are_answered_with_a_function_call(rig, stream, function_call):
    rig.says(WEATHER)
    choice = await rig.message(stream, functions=[tool["function"] for tool in TOOLS], function_call=function_call)
    call = choice.message.function_call
    assert (choice.finish_reason, call.name, json.loads(call.arguments)) == ("function_call", *IN_COLOGNE)
    assert not choice.message.tool_calls
