"""The Responses API, against the types of OpenAI's own client and against the chat route."""

import json
import typing

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from engine.gateway.admission.keys import KeyStore
from engine.gateway.dialects.fields import RESPONSES
from engine.messages import Output

CLOCK = {"name": "clock", "description": "The time.", "parameters": {"properties": {"zone": {"type": "string"}}}}
CALL = '<tool_call>{"name": "clock", "arguments": {"zone": "UTC"}}</tool_call>'
TOOLS = [{"type": "function", **CLOCK}]
EVENT = TypeAdapter(ResponseStreamEvent)


async def post(rig, key="none", **body):
    headers = {"Authorization": f"Bearer {key}"}
    return await rig.http.post("/v1/responses", json={"input": "Hi", **body}, headers=headers)


async def events_of(response):
    """Each has its type as its name, and is checked against the client's own model of it."""
    events = []
    for raw in (await response.text()).strip().split("\n\n"):
        name, data = raw.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
        EVENT.validate_python(events[-1])
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


async def test_a_conversation_gives_the_prompt_and_the_settings_of_the_same_chat(rig):
    rig.says("Noon.")
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": '{"zone": "UTC"}'}}
    messages = [
        {"role": "system", "content": "Be brief.\n\nUse UTC."},
        {"role": "user", "content": "What time\nis it?"},
        {"role": "assistant", "content": "I will look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "12:00"},
    ]
    shared = {"temperature": 0.5, "top_p": 0.9, "extra_body": {"top_k": 7, "seed": 3}}
    chat = await rig.chat(messages=messages, tools=[{"type": "function", "function": CLOCK}], max_tokens=9, **shared)
    items = [
        {"role": "developer", "content": "Use UTC."},
        {"role": "user", "content": [{"type": "input_text", "text": text} for text in ("What time", "is it?")]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I will look."}]},
        {"type": "function_call", "call_id": "c1", **call["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "12:00"},
    ]
    response = await rig.openai.responses.create(
        model="m", instructions="Be brief.", input=items, tools=TOOLS, max_output_tokens=9, **shared
    )
    as_chat, as_response = rig.worker.submits
    assert (as_response.prompt, as_response.sampling) == (as_chat.prompt, as_chat.sampling)
    assert (response.output_text, response.status, response.model) == ("Noon.", "completed", "smol")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (len(as_chat.prompt), chat.usage.total_tokens)


async def test_a_stream_has_openais_events_and_ends_with_the_stored_response(rig):
    rig.says(f"Wait.{CALL}")
    events = await events_of(await post(rig, stream=True, tools=TOOLS))
    names = [event["type"].removeprefix("response.") for event in events]
    assert [name for name, after in zip(names, [*names[1:], ""], strict=True) if name != after] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "output_item.added"),
        *("function_call_arguments.delta", "function_call_arguments.done", "output_item.done", "completed"),
    ]
    final = events[-1]["response"]
    message, call = Response.model_validate(final).output
    assert (message.content[0].text, call.name, json.loads(call.arguments)) == ("Wait.", "clock", {"zone": "UTC"})
    assert await (await rig.http.get(f"/v1/responses/{final['id']}")).json() == final


async def test_the_limit_makes_a_response_incomplete_and_logprobs_come_when_included(rig):
    rig.says("one two three")
    body = await (await post(rig, max_output_tokens=2, include=["message.output_text.logprobs"])).json()
    response = Response.model_validate(body)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    scores = [(each.token, each.logprob) for each in response.output[0].content[0].logprobs]
    assert (response.output[0].status, scores) == ("incomplete", [("one", -0.25), (" two", -0.5)])


async def test_a_later_response_has_the_earlier_turns_but_not_their_instructions(rig):
    rig.says(CALL)
    first = await rig.openai.responses.create(model="m", instructions="Rhyme.", input="Time?", tools=TOOLS)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "12:00"}
    rig.says("Noon.")
    second = await rig.openai.responses.create(model="m", input=[result], previous_response_id=first.id)
    await rig.openai.responses.delete(first.id)
    await rig.openai.responses.create(model="m", input="Thanks", previous_response_id=second.id)
    places = [rig.prompt().find(text) for text in ("Rhyme.", "Time?", '"zone": "UTC"', "12:00", "Noon.", "Thanks")]
    assert places[0] == -1 < places[1] and places == sorted(places)
    with pytest.raises(openai.BadRequestError) as raised:
        await rig.openai.responses.create(model="m", input="Hi", previous_response_id=first.id)
    assert raised.value.code == "previous_response_not_found"


async def test_a_response_belongs_to_its_key_and_leaves_the_disk_when_deleted(start, publish, tmp_path):
    publish(ada="chat", eve="chat")
    rig = await start("both", keys=KeyStore(tmp_path / "keys.json"), state=tmp_path)
    rig.says("Yes.")
    assert (await (await post(rig, "ada", store=False)).json())["store"] is False
    assert not (tmp_path / "responses").exists()
    stored = (await (await post(rig, "ada")).json())["id"]

    async def statuses(key):
        path, headers = f"/v1/responses/{stored}", {"x-api-key": key}
        continued = await post(rig, key, previous_response_id=stored, store=False)
        asked = [await rig.http.request(method, path, headers=headers) for method in ("GET", "DELETE")]
        return [each.status for each in (continued, *asked)]

    assert [await statuses(key) for key in ("eve", "planner-key")] == [[400, 404, 404]] * 2
    assert [await statuses("ada") for _ in range(2)] == [[200, 200, 200], [400, 404, 404]]
    assert list((tmp_path / "responses").iterdir()) == []


async def test_an_answer_that_cannot_be_stored_is_sent_and_says_so(rig, tmp_path):
    (tmp_path / "responses").write_text("in the way")
    rig.says("Yes.")
    body = await (await post(rig)).json()
    assert (body["status"], body["store"]) == ("completed", False)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_worker_that_fails_midway_is_an_error_and_nothing_is_stored(rig, tmp_path, stream):
    rig.worker.answer = []
    rig.worker.play = lambda submit: rig.worker.send(
        Output(submit.id, rig.ids("Yes")), Output(submit.id, finish="error", error="out of memory")
    )
    response = await post(rig, stream=stream)
    if stream:
        *_, error, failed = await events_of(response)
        assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "server_error")
    else:
        error = await response.json()
    assert response.status == (200 if stream else 500) and "out of memory" in error["error"]["message"]
    assert (await rig.totals())["failed"] == 1 and not (tmp_path / "responses").exists()


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"background": True}, "background", "/v1/batches"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"n": 2}, "n", "one request"),
        ({"logit_bias": {"1": 1}}, "logit_bias", "not supported"),
        ({"tools": [{"type": "web_search"}]}, "tools", "'web_search'"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "other"}}, "tool_choice", "other"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", "'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input", "'input_file'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "input", "image"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": 1}]}, "input", "output"),
        ({"input": [{"role": "user"}]}, "input", "needs content"),
        ({"input": []}, "input", "no input"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort", "reasoning.effort is not supported"),
        ({"text": {"format": {"type": "json_schema", "schema": {"not": {}}}}}, "text.format", "not"),
        ({"max_output_tokens": 0}, "max_output_tokens", ">= 1"),
    ],
)
async def test_what_cannot_be_served_is_refused_by_the_clients_name_for_it(rig, body, param, words):
    response = await post(rig, **body)
    error = (await response.json())["error"]
    assert (response.status, error["param"], rig.worker.submits) == (400, param, [])
    assert words in error["message"]


def test_every_field_of_the_client_is_in_the_table_or_is_chats_own():
    listed = {name for group in RESPONSES for fields in group for name in fields.names.split()}
    unlisted = typing.get_type_hints(ResponseCreateParamsStreaming).keys() - listed
    assert unlisted == {"model", "temperature", "top_p", "parallel_tool_calls", "user"}


async def test_it_has_the_class_and_the_limits_of_chat(rig):
    await rig.configure(batch={"max_request_rate": 0.01})
    rig.says("Yes.")
    asked = {"json": {"input": "Hi"}, "headers": {"X-Setpoint-Class": "batch"}}
    served, limited = [await rig.http.post("/v1/responses", **asked) for _ in range(2)]
    assert (served.status, limited.status, (await limited.json())["error"]["code"]) == (200, 429, "rate_limit_exceeded")
    assert {"completed": 1, "limited": 1, "ttft": 1}.items() <= (await rig.totals("batch")).items()
