import json

import pytest

from engine.gateway.api.bodies import ChatBody, read_body
from engine.gateway.api.tools import toolset
from engine.gateway.errors import RequestError
from engine.gateway.inputs.chat_template import ChatTemplate

TOOLS = [{"type": "function", "function": {"name": "clock"}}]
HISTORY = [
    {"role": "user", "content": "Time?"},
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "clock", "arguments": '{"z": "<"}'}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "noon"},
    {"role": "tool", "tool_call_id": "c1", "content": "UTC"},
]
PLAIN = "{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}"
NINE = """{% if tools %}{% endif %}{% for m in messages %}
{% for id in (m.tool_calls or []) | map(attribute="id") | list + ([m.tool_call_id] if m.role == "tool" else []) %}
{% if id | length != 9 or not id.isalnum() %}{{ raise_exception("nine letters or digits") }}{% endif %}{{ id + " " }}
{%- endfor %}{% endfor %}"""


def render(source, **fields):
    body = read_body(json.dumps({"messages": HISTORY, "tools": TOOLS, **fields}).encode(), ChatBody)
    return ChatTemplate(source, {"bos_token": "<s>"}, str).render(body, toolset(body).shown).text


def transformers_render(source, messages, **given):
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], chat_template=source, **given)[0][0]


def test_a_template_without_tools_gets_them_as_text():
    system, *rest = render(PLAIN).split("|")
    assert system.startswith('system:You can call these functions:\n{"name": "clock"}\n')
    assert rest == [
        "user:Time?",
        'assistant:<tool_call>{"name": "clock", "arguments": {"z": "<"}}</tool_call>',
        "user:<tool_response>noon</tool_response>\n<tool_response>UTC</tool_response>",
        "",
    ]


def test_a_template_that_lists_tools_and_leaves_out_calls_gets_the_calls_as_text():
    assert render("{{ tools[0].function.name }}|" + PLAIN).split("|") == [
        "clock",
        "user:Time?",
        'assistant:<tool_call>{"name": "clock", "arguments": {"z": "<"}}</tool_call>',
        "tool:noon",
        "tool:UTC",
        "",
    ]


def test_a_template_with_tools_renders_as_in_transformers():
    source = """{{ bos_token }}{{ thinking }}{{ documents is none }}{{ extra.list[0] }}
    {% for tool in tools %}{{ tool | tojson(indent=2) }}{% endfor %}
    {% for m in messages %}
        {% generation %}
        {% set role = m.role %}
        {{ role }} {{ m.tool_call_id }} {{ m.content }}
        {% endgeneration %}{{ role is defined }}
        {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% break %}{% endfor %}
    {% endfor %}{{ add_generation_prompt }}"""
    call = {"role": "assistant", "tool_calls": [{"function": {"arguments": {"z": "<"}}}]}
    own = {"thinking": False, "extra": {"list": [0.5]}}
    given = {"tools": TOOLS, "add_generation_prompt": True, "bos_token": "<s>", **own}
    expected = transformers_render(source, [HISTORY[0], call, *HISTORY[2:]], **given)
    assert render(source, chat_template_kwargs=own | {"bos_token": "mine"}) == expected


@pytest.mark.parametrize("source", [PLAIN, PLAIN.replace("m.content", "m.content | trim")])
@pytest.mark.parametrize("fields", [{"continue_final_message": True}, {"add_generation_prompt": False}], ids=str)
def test_a_final_message_is_continued_or_closed_as_in_transformers(source, fields):
    source += "{% if add_generation_prompt %}assistant:{% endif %}"
    messages = [{"role": "user", "content": "It is "}, {"role": "assistant", "content": "It is "}]
    assert render(source, messages=messages, tools=None, **fields) == transformers_render(source, messages, **fields)


def test_a_template_that_wants_ids_of_nine_letters_gets_them_and_they_still_match():
    first, *results = render(NINE).split()
    assert results == [first, first]
    assert render(NINE, messages=[HISTORY[2] | {"tool_call_id": "Abc456789"}]).split() == ["Abc456789"]


def test_the_older_form_of_a_call_and_its_result_renders_as_the_newer():
    call = {"role": "assistant", "function_call": HISTORY[1]["tool_calls"][0]["function"]}
    older = [HISTORY[0], call, {"role": "function", "name": "clock", "content": "noon"}]
    assert render(PLAIN, messages=older) == render(PLAIN, messages=HISTORY[:3])
    assert len(set(render(NINE, messages=older).split())) == 1


@pytest.mark.parametrize("arguments", ['{"city": "Kö', "[1]", '{"a":' + "[" * 5000 + "]" * 5000 + "}"], ids=len)
def test_broken_arguments_in_the_history_stay_text(arguments):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "clock", "arguments": arguments}}]}
    assert render("{{ tools and messages[0].tool_calls[0].function.arguments }}", messages=[call]) == arguments
    by_key = "{% for _, each in tools and messages[0].tool_calls[0].function.arguments | items %}{{ each }}{% endfor %}"
    assert render(by_key, messages=[call]) == arguments


@pytest.mark.parametrize(
    ("source", "cause"),
    [("{{ raise_exception('roles must alternate') }}", "must alternate"), ("{{ messages.clear() }}", "unsafe")],
)
def test_a_template_may_refuse_and_is_sandboxed(source, cause):
    with pytest.raises(RequestError, match=cause):
        render(source)
