"""The Messages API, against the types of Anthropic's own client and against the chat route."""

import json

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from engine.gateway.admission.keys import KeyStore
from engine.gateway.dialects.fields import MESSAGES
from engine.messages import Output

SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}}}
TOOLS = [{"name": "clock", "description": "The time.", "input_schema": SCHEMA}]
CALL = '<tool_call>{"name": "clock", "arguments": {"zone": "UTC"}}</tool_call>'
ASKED = {"model": "m", "max_tokens": 64, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
async def client(rig):
    async with anthropic.AsyncAnthropic(base_url=rig.url, api_key="none", max_retries=0) as client:
        yield client.messages


async def test_a_conversation_gives_the_prompt_of_the_same_chat_and_is_counted_as_such(rig, client):
    rig.says("Noon.")
    rig.worker.cached_tokens = 16
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": '{"zone": "UTC"}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What time\nis it?"},
        {"role": "assistant", "content": "I will look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "The tool failed:\nno clock"},
        {"role": "user", "content": "Guess."},
    ]
    function = {"name": "clock", "description": "The time.", "parameters": SCHEMA}
    await rig.chat(messages=messages, tools=[{"type": "function", "function": function}], max_tokens=9)
    use = {"type": "tool_use", "id": "c1", "name": "clock", "input": {"zone": "UTC"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "no clock", "is_error": True}
    turns = [
        {"role": "user", "content": "What time"},
        {"role": "user", "content": "is it?"},
        {"role": "assistant", "content": [{"type": "text", "text": "I will look."}, use]},
        {"role": "user", "content": [{"type": "text", "text": "Guess."}, result]},
    ]
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    asked = {"model": "m", "system": system, "messages": turns, "tools": TOOLS}
    message = Message.model_validate((await client.create(max_tokens=9, **asked)).to_dict())
    as_chat, as_message = rig.worker.submits
    assert (as_message.prompt, as_message.sampling) == (as_chat.prompt, as_chat.sampling)
    assert (message.content[0].text, message.stop_reason) == ("Noon.", "end_turn")
    assert (message.usage.input_tokens + 16, message.usage.cache_read_input_tokens) == (len(as_chat.prompt), 16)
    assert (await client.count_tokens(**asked)).input_tokens == len(as_chat.prompt)


async def test_a_stream_has_anthropics_events_and_adds_up_to_the_whole_answer(rig, client):
    rig.says(f"Wait.{CALL}{CALL}")
    response = await rig.http.post("/v1/messages", json=ASKED | {"tools": TOOLS, "stream": True})
    for raw in (await response.text()).strip().split("\n\n"):
        name, data = raw.split("\n")
        assert name == f"event: {TypeAdapter(RawMessageStreamEvent).validate_json(data.removeprefix('data: ')).type}"
    async with client.stream(tools=TOOLS, **ASKED) as stream:
        streamed = await stream.get_final_message()
    whole = await client.create(tools=TOOLS, **ASKED)
    for message in streamed, whole:
        text, *calls = message.content
        assert (text.text, [call.input for call in calls]) == ("Wait.", [{"zone": "UTC"}] * 2)
        assert (message.stop_reason, len({call.id for call in calls})) == ("tool_use", 2)
    assert streamed.usage == whole.usage


async def test_the_stop_reason_says_which_limit_or_sequence_ended_it(rig, client):
    rig.says("one two three")
    stopped = await client.create(stop_sequences=["zero", " thr"], **ASKED)
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("one two", "stop_sequence", " thr")
    assert (await client.create(**ASKED | {"max_tokens": 2})).stop_reason == "max_tokens"


async def test_a_last_message_of_the_assistant_is_continued(rig, client):
    rig.says(" Paris.")
    await client.create(**ASKED | {"messages": [*ASKED["messages"], {"role": "assistant", "content": "It is"}]})
    assert rig.prompt().endswith("assistant\nIt is")


async def test_a_format_is_enforced(rig, client):
    rig.says('{"zone": "UTC"}')
    await client.create(output_config={"format": {"type": "json_schema", "schema": SCHEMA}}, **ASKED)
    assert rig.allows('{"zone": "UTC"}') and not rig.allows('{"zone": 1}')


async def test_a_worker_that_fails_midway_raises_in_the_client(rig, client):
    rig.worker.answer = []
    rig.worker.play = lambda submit: rig.worker.send(
        Output(submit.id, rig.ids("Yes")), Output(submit.id, finish="error", error="out of memory")
    )
    with pytest.raises(anthropic.APIStatusError, match="out of memory"):
        async with client.stream(**ASKED) as stream:
            await stream.get_final_message()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "'web_search_20250305'"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "'document'"),
        ({"messages": [{"role": "user", "content": [{"type": "tool_use"}]}]}, "'tool_use'"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking.budget_tokens is not supported"),
        ({"stop_sequences": ["a"] * 17}, "stop_sequences"),
    ],
)
async def test_what_cannot_be_served_is_refused_by_name_in_anthropics_shape(rig, body, words):
    response = await rig.http.post("/v1/messages", json=ASKED | body)
    answer = await response.json()
    assert (response.status, answer["type"], answer["error"]["type"]) == (400, "error", "invalid_request_error")
    assert words in answer["error"]["message"] and answer["request_id"] == response.headers["request-id"]


async def test_x_api_key_decides_the_class_and_its_limit_holds(start, publish, tmp_path):
    publish(web="chat")
    rig = await start("both", keys=KeyStore(tmp_path / "keys.json"))
    await rig.configure(chat={"max_request_rate": 0.01})
    rig.says("Yes.")
    answers = [
        await rig.http.post("/v1/messages", json=ASKED, headers={"x-api-key": key}) for key in ("no", "web", "web")
    ]
    kinds = [json.loads(await each.text()).get("error", {}).get("type") for each in answers]
    assert kinds == ["authentication_error", None, "rate_limit_error"] and "Retry-After" in answers[2].headers
    assert [submit.traffic_class for submit in rig.worker.submits] == ["chat"]


def test_every_field_of_the_client_is_in_the_table_or_is_sent_as_a_header():
    listed = {name for group in MESSAGES for fields in group for name in fields.names.split()}
    assert MessageCreateParamsStreaming.__annotations__.keys() - listed == {
        *("model", "betas", "user_profile_id", "workspace_id")
    }
