import json

import pytest
from llguidance import LLMatcher, LLTokenizer

from engine.gateway.bodies import ChatBody, read_body
from engine.gateway.chat import ChatTemplate
from engine.gateway.errors import ApiError
from engine.gateway.toolcalls import Call, OptionalCalls

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PARAMETERS = {"properties": {"at": {"$ref": "#/$defs/Place"}}, "required": ["at"], "$defs": {"Place": PLACE}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The sky", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "clock"}},
]
WEATHER = '{"name": "weather", "arguments": {"at": {"city": "Köln }"}}}'
CLOCK = '{"name": "clock", "arguments": {}}'
HISTORY = [
    {"role": "user", "content": "Time?"},
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "clock", "arguments": '{"z": "<"}'}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "noon"},
    {"role": "tool", "tool_call_id": "c1", "content": "UTC"},
]


async def ask(rig, stream, **fields):
    """The final choice, as the official client puts it together."""
    if not stream:
        return (await rig.chat(tools=TOOLS, **fields)).choices[0]
    messages = [{"role": "user", "content": "Hi"}]
    async with rig.openai.chat.completions.stream(model="m", messages=messages, tools=TOOLS, **fields) as events:
        return (await events.get_final_completion()).choices[0]


def calls(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_forced_call(rig, stream):
    rig.says(WEATHER)
    choice = await ask(rig, stream, tool_choice="required")
    assert (choice.finish_reason, calls(choice)) == ("tool_calls", [("weather", {"at": {"city": "Köln }"}})])
    assert not choice.message.content


async def test_a_forced_choice_allows_exactly_the_right_calls(rig, model_path):
    rig.says(CLOCK)
    await rig.chat(tools=TOOLS, tool_choice="required")
    await rig.chat(tools=TOOLS, tool_choice={"type": "function", "function": {"name": "clock"}})
    required, named = [submit.sampling.json_schema for submit in rig.worker.submits]
    tokenizer = LLTokenizer(str(model_path / "tokenizer.json"), eos_token=2)

    def allows(schema, text):
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(schema), log_level=0)
        return matcher.consume_tokens(rig.ids(text)) and matcher.is_accepting()

    texts = [WEATHER, CLOCK, WEATHER.replace("city", "town"), CLOCK.replace("{}", '{"a": 1}')]
    assert [allows(required, text) for text in texts] == [True, True, False, False]
    assert [allows(named, text) for text in texts] == [False, True, False, False]


@pytest.mark.parametrize("stream", [False, True])
async def test_calls_that_the_model_chooses(rig, stream):
    rig.says(f"Let me see.<tool_call>\n{WEATHER}\n</tool_call>\n<tool_call>{CLOCK}</tool_call>\n")
    choice = await ask(rig, stream)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Let me see.")
    assert calls(choice) == [("weather", {"at": {"city": "Köln }"}}), ("clock", {})]
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert rig.worker.submits[0].sampling.json_schema is None
    assert len(calls(await ask(rig, stream, parallel_tool_calls=False))) == 1


async def test_choice_none_hides_the_tools(rig):
    rig.says(CLOCK)
    choice = await ask(rig, False, tool_choice="none")
    assert (choice.finish_reason, choice.message.content) == ("stop", CLOCK)
    assert "weather" not in rig.tokenizer.decode(rig.worker.submits[0].prompt)


def read(text, step):
    reader = OptionalCalls({"clock"}, parallel=True)
    parts = [reader.feed(text[at : at + step], None) for at in range(0, len(text), step)] + [reader.feed("", "stop")]
    return "".join(content for content, _ in parts), [call for _, found in parts for call in found]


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
    assert read('{ "name": "clock", "parameters": {"a": 1}}', step) == ("", [Call("clock", '{"a": 1}')])


def render(source, **fields):
    body = read_body(json.dumps({"messages": HISTORY, "tools": TOOLS[1:], **fields}).encode(), ChatBody)
    return ChatTemplate(source, {"bos_token": "<s>"}, str).render(body)


def test_a_template_without_tools_gets_them_as_text():
    system, *rest = render("{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}").split("|")
    assert system.startswith('system:You can call these functions:\n{"name": "clock"}\n')
    assert rest == [
        "user:Time?",
        'assistant:<tool_call>{"name": "clock", "arguments": {"z": "<"}}</tool_call>',
        "user:<tool_response>noon</tool_response>\n<tool_response>UTC</tool_response>",
        "",
    ]


def test_a_template_with_tools_renders_as_in_transformers():
    from transformers.utils.chat_template_utils import render_jinja_template

    source = """{{ bos_token }}{{ thinking }}
    {% for tool in tools %}{{ tool | tojson(indent=2) }}{% endfor %}
    {% for m in messages %}
        {{ m.role }} {{ m.tool_call_id }} {{ m.content }}
        {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% break %}{% endfor %}
    {% endfor %}{{ add_generation_prompt }}"""
    call = {"role": "assistant", "tool_calls": [{"function": {"arguments": {"z": "<"}}}]}
    given = {"tools": TOOLS[1:], "add_generation_prompt": True, "bos_token": "<s>", "thinking": False}
    expected = render_jinja_template([[HISTORY[0], call, *HISTORY[2:]]], chat_template=source, **given)[0][0]
    assert render(source, chat_template_kwargs={"thinking": False, "bos_token": "mine"}) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [("{{ raise_exception('roles must alternate') }}", "must alternate"), ("{{ messages.clear() }}", "unsafe")],
)
def test_a_template_may_refuse_and_is_sandboxed(source, cause):
    with pytest.raises(ApiError, match=cause):
        render(source)
