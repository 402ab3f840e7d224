import asyncio
import json

import openai
import pytest
from aiohttp import web

from engine.gateway.measure.recorder import Recorder
from tests.support.external import BREAK, DONE, delta, event, events_of, text
from tests.support.waiting import until


async def test_a_stream_arrives_byte_for_byte_however_it_is_cut(stand_in, start):
    server = await stand_in()
    rig = await start(server)
    sent = (
        b'data: {"choices": [{"text": "caf\xc3\xa9",  "index": 0, "odd": 1.50}]}\n\n: ping\n\n'
        + text("!", "stop")
        + DONE
    )
    server.script = [sent[at : at + 7] for at in range(0, len(sent), 7)]
    assert await (await rig.post(stream=True)).read() == sent


async def test_a_token_is_passed_on_before_the_next_is_made(stand_in, start):
    server, more = await stand_in(), asyncio.Event()
    rig = await start(server)
    server.script = [text("a"), more, text("b", "stop"), DONE]
    response = await rig.post(stream=True)
    assert await response.content.readuntil(b"\n\n") == text("a")
    more.set()
    assert await response.content.read() == text("b", "stop") + DONE


@pytest.mark.parametrize("asks", [False, True])
async def test_usage_is_counted_always_and_shown_only_if_asked_for(stand_in, start, asks):
    server = await stand_in()
    rig = await start(server)
    usage = {"prompt_tokens": 50, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 32}}
    server.script = [text("one two three"), text("four", "length"), event({"choices": [], "usage": usage}), DONE]
    answer = await (await rig.post(stream=True, stream_options={"include_usage": asks})).read()
    assert (b"usage" in answer) == asks
    counts = {"prompt_tokens": 50, "cached_tokens": 32, "output_tokens": 9, "arrived": 1, "completed": 1}
    assert rig.totals() == counts | {"ttft": 1, "itl": 1, "tpot": 1, "e2e": 1}


async def test_a_whole_answer_is_joined_from_the_stream_with_its_tool_calls(stand_in, start):
    server = await stand_in()
    rig = await start(server)
    server.script = [
        delta(role="assistant", content=""),
        delta(reasoning_content="Hm"),
        delta(reasoning_content="m."),
        delta(tool_calls=[{"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x"'}}]),
        delta(tool_calls=[{"index": 1, "id": "b", "type": "function", "function": {"name": "g", "arguments": "{}"}}]),
        delta(tool_calls=[{"index": 0, "type": "function", "function": {"name": None, "arguments": ": 1}"}}]),
        delta("tool_calls"),
        event({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 6, "total_tokens": 11}}),
        DONE,
    ]
    async with openai.AsyncOpenAI(base_url=f"{rig.url}/v1", api_key="none", max_retries=0) as client:
        answer = await client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hi"}])
    message = answer.choices[0].message
    calls = [(call.id, call.type, call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [("a", "function", "f", '{"x": 1}'), ("b", "function", "g", "{}")]
    assert (message.role, message.content, message.reasoning_content) == ("assistant", None, "Hmm.")
    assert (answer.object, answer.choices[0].finish_reason, answer.usage.total_tokens) == (
        "chat.completion",
        "tool_calls",
        11,
    )


async def test_what_a_server_cannot_stream_is_asked_for_whole(stand_in, start):
    server = await stand_in()
    rig = await start(server)
    whole = (
        b'{"choices": [{"text": "x", "prompt_logprobs": []}], "usage": {"prompt_tokens": 2, "completion_tokens": 4}}'
    )
    server.script = lambda body: web.Response(body=whole, content_type="application/json")
    assert await (await rig.post(prompt_logprobs=1)).read() == whole
    assert "stream" not in server.bodies[0]
    assert rig.totals()["output_tokens"] == 4


async def test_the_server_gets_fields_that_the_gateway_does_not_know_and_none_of_the_clients_secrets(stand_in, start):
    server = await stand_in(key="theirs")
    rig = await start(server, key="theirs", suffix="/v1/")
    fields = {"logit_bias": {"5": -100}, "min_p": 0.05, "temperature": 7, "guided_regex": "a+"}
    headers = {"Authorization": "Bearer mine", "Cookie": "a=b", "traceparent": "00-1-2-01"}
    assert (await rig.post(headers=headers, **fields)).status == 200
    assert fields.items() <= server.bodies[0].items()
    assert [server.headers[-1].get(name) for name in headers] == ["Bearer theirs", None, "00-1-2-01"]


@pytest.mark.parametrize(("asked", "sent"), [("adapter", "adapter"), ("org/huge-model", "served"), ([], "served")])
async def test_a_model_that_the_server_does_not_list_becomes_its_own(stand_in, start, asked, sent):
    server = await stand_in()
    await (await start(server)).post(model=asked)
    assert server.bodies[0]["model"] == sent


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("status", "counted"), [(400, None), (422, None), (429, "shed"), (500, "failed")])
async def test_the_servers_error_reaches_the_client_as_it_is(stand_in, start, stream, status, counted):
    server = await stand_in()
    rig = await start(server)
    server.script = lambda body: web.Response(status=status, text="its own words", headers={"Retry-After": "7"})
    response = await rig.post(stream=stream)
    assert (response.status, await response.text(), response.headers["Retry-After"]) == (status, "its own words", "7")
    assert response.content_type == "text/plain"
    assert len(server.bodies) == 1
    assert rig.totals() == ({"arrived": 1, counted: 1, "unanswered": 1} if counted else {})


async def test_an_error_event_before_any_token_becomes_the_status_and_after_one_ends_the_stream(stand_in, start):
    server, later = await stand_in("sglang"), asyncio.Event()
    rig = await start(server)
    error = {"error": {"message": "too long", "code": 400}}
    server.script = [delta(role="assistant"), event(error), DONE]
    response = await rig.post(stream=True)
    assert (response.status, await response.json()) == (400, error)
    server.script = [text("a"), later, event(error | {"error": {"code": 500}}), DONE]
    response = await rig.post(stream=True)
    later.set()
    assert await response.read() == text("a") + b'data: {"error":{"code":500}}\n\n' + DONE
    assert rig.totals()["failed"] == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tokens", [[], [text("a")]])
async def test_a_client_that_hangs_up_hangs_up_on_the_server(stand_in, start, stream, tokens):
    server = await stand_in()
    rig = await start(server)
    server.script = [*tokens, asyncio.Event()]
    request = rig.begin(stream=stream)
    await until(lambda: server.open)
    (await request).close() if stream and tokens else request.cancel()
    await until(lambda: server.hang_ups == 1 and not rig.workers[0].queue.classes)


@pytest.mark.parametrize("fault", [[BREAK], [delta(role="assistant"), BREAK], [], 500, 429])
async def test_a_request_is_tried_elsewhere_before_its_first_token(stand_in, start, fault):
    bad, good = await stand_in(), await stand_in()
    rig = await start(bad, good)
    rig.gateway.configure({"routing": "least_loaded"})
    bad.script = lambda body: web.Response(status=fault) if isinstance(fault, int) else fault
    good.script = [text("a", "stop"), DONE]
    assert await (await rig.post(stream=True)).read() == text("a", "stop") + DONE
    assert (len(bad.bodies), len(good.bodies)) == (1, 1)
    assert rig.totals() == {"arrived": 1, "completed": 1, "output_tokens": 1, "ttft": 1, "e2e": 1}


@pytest.mark.parametrize("stream", [False, True])
async def test_after_its_first_token_a_request_is_never_sent_again(stand_in, start, stream):
    servers, cut = [await stand_in(), await stand_in()], asyncio.Event()
    rig = await start(*servers)
    for server in servers:
        server.script = [text("a"), cut, BREAK]
    request = rig.begin(stream=stream)
    await until(lambda: rig.totals()["output_tokens"])
    cut.set()
    response = await request
    answer = (await response.read()).removeprefix(text("a")).removesuffix(DONE).removeprefix(b"data: ")
    assert (response.status, json.loads(answer)["error"]["code"]) == (200 if stream else 503, "worker_lost")
    assert sum(len(server.bodies) for server in servers) == 1
    assert rig.totals()["failed"] == 1


async def test_a_trace_has_one_row_for_each_valid_request_however_it_ends(stand_in, start, tmp_path):
    server, path = await stand_in(), tmp_path / "trace.jsonl"
    rig = await start(server)
    rig.gateway.models.default.recorder = Recorder(path, b"secret")
    server.script = [text("a"), asyncio.Event()]
    (await rig.post(prompt=[7], stream=True)).close()
    await until(lambda: server.hang_ups)
    for tokens, script in enumerate([[BREAK], lambda body: web.Response(status=400), None], 2):
        server.script = script
        await rig.post(prompt=[7] * tokens)
    await until(lambda: '"input_length":4' in path.read_text())
    rows = map(json.loads, path.read_text().splitlines())
    assert [(row["input_length"], row["output_length"]) for row in rows] == [(1, 1), (2, 0), (4, 3)]


async def test_a_cap_on_throughput_holds_an_external_stream_back_and_loses_nothing(stand_in, start):
    rig = await start(await stand_in())
    rig.gateway.configure({"classes": {"default": {"max_token_rate": 0.01}}})
    response = await rig.post(stream=True, max_tokens=3)
    await until(lambda: not rig.workers[0].queue.classes)  # the server has said all
    assert rig.totals()["output_tokens"] == 1
    rig.gateway.configure({})
    assert events_of(await response.read()) == events_of(text(" 0") + text(" 1") + text(" 2", "length"))


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b"{",
        b"{}",
        b'{"prompt": "a", "stream": 1}',
        b'{"prompt": "a", "n": 500}',
        b'{"prompt":' + b"[" * 99 + b"]" * 99 + b"}",
    ],
)
async def test_a_body_that_no_server_could_take_is_refused_at_the_gateway(stand_in, start, body):
    server = await stand_in()
    response = await (await start(server)).http.post("/v1/completions", data=body)
    assert (response.status, server.bodies) == (400, [])


@pytest.mark.parametrize("odd", [None, 5, [], [[]], [-1], [2**40, "a"], {"a": 1}, [{"content": [7, {"type": []}]}]])
async def test_a_prompt_of_any_shape_is_left_to_the_server_to_judge(stand_in, start, odd):
    server = await stand_in()
    rig = await start(server)
    server.script = lambda body: web.Response(status=418)
    assert [(await rig.post(**{field: odd})).status for field in ("prompt", "messages")] == [418, 418]
