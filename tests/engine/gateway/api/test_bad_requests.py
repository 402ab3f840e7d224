import asyncio
import io
import json
import threading

import pytest

from engine.gateway import limits
from engine.messages import Output

USER = [{"role": "user", "content": "Hi"}]
TOOL = {"type": "function", "function": {"name": "f"}}
UNUSABLE = {"name": "f", "strict": True, "parameters": {"not": {"required": ["a"]}}}


def schema(value):
    return {"prompt": "a", "response_format": {"type": "json_schema", "json_schema": {"schema": value}}}


def nested(depth):
    return b'{"prompt": "[{\\\\\\"[", "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


COMPLETIONS = [
    (b"", "not valid JSON"),
    (b'{"prompt": "a"', "not valid JSON"),
    (b"[]", "Expected `object`"),
    (b'{"prompt": "\xff"}', "UTF-8"),
    (nested(65), "nested more than 64"),
    (nested(100_000), "nested more than 64"),
    ({"prompt": [[]] * 100_000}, "more than 100000 JSON arrays"),
    ({"prompt": "a", "temperature": float("nan")}, "NaN"),
    ({"prompt": "a", "top_p": float("-inf")}, "Infinity"),
    (b'{"prompt": "a", "temperature": 1e999}', "temperature"),
    ({"prompt": "a\ud800"}, "lone surrogate"),
    ({"prompt": "a\ud800 and more"}, "lone surrogate"),
    ({"prompt": "a\udc00 and more"}, "lone surrogate"),
    ({}, "prompt"),
    ({"prompt": 5}, "$.prompt"),
    ({"prompt": ""}, "empty"),
    ({"prompt": []}, "empty"),
    ({"prompt": [[1], []]}, "empty"),
    ({"prompt": [1, "a"]}, "mixes"),
    ({"prompt": [1, -1]}, "token id -1"),
    ({"prompt": [49152]}, "token id 49152"),
    ({"prompt": [10**30]}, "outside the vocabulary"),
    ({"prompt": [5] * 2048}, "maximum context length is 2048"),
    ({"prompt": [5] * 2000, "max_tokens": 49}, "2000 tokens and asks for 49 more"),
    ({"prompt": "word " * 800_000}, "maximum context length is 2048"),
    ({"prompt": "a", "max_tokens": 0}, "$.max_tokens"),
    ({"prompt": "a", "max_tokens": "5"}, "$.max_tokens"),
    ({"prompt": "a", "temperature": -1}, "$.temperature"),
    ({"prompt": "a", "n": 129}, "$.n"),
    ({"prompt": ["a"] * 65, "n": 2}, "130 choices"),
    ({"prompt": "a", "stop": ["x"] * 17}, "$.stop"),
    ({"prompt": "a", "logprobs": 21}, "$.logprobs"),
    ({"prompt": "a", "logit_bias": {"5": 1}}, "logit_bias is not supported"),
    ({"prompt": "a", "echo": True, "logprobs": 0}, "not supported"),
    ({"prompt": "a", "response_format": {"type": "json_schema"}}, "needs json_schema.schema"),
    (schema({"type": "banana"}), "banana"),
    (schema({"$ref": "#/$defs/absent"}), "absent"),
    (schema({"type": "string", "pattern": "("}), "cannot be used"),
    (schema({"description": "x" * 70_000}), "the limit is 65536"),
    (schema({"type": "array", "uniqueItems": True, "minItems": 2}), "uniqueItems"),
    (schema({"properties": [], "required": 1, "anyOf": {}, "$ref": 5, "propertyNames": 1}), "cannot be used"),
    ({"prompt": "a", "guided_json": "{"}, "guided_json must be a JSON object"),
    ({"prompt": "a", "regex": "(?=a)"}, "the regex in regex cannot be used"),
    ({"prompt": "a", "grammar": "root ::= nothing"}, "the grammar in grammar cannot be used"),
    ({"prompt": "a", "guided_choice": []}, "$.guided_choice"),
    ({"prompt": "a", "guided_choice": ["a"], "regex": "b"}, "regex and guided_choice set two formats"),
    ({"prompt": "a", "structured_outputs": {"structural_tag": "{}"}}, "structural_tag is not supported"),
    ({"prompt": "a", "stop_token_ids": [49152]}, "token id 49152"),
    ({"prompt": "a", "min_tokens": 9, "max_tokens": 8}, "min_tokens is 9"),
    ({"prompt": "a", "n_predict": 0}, "n_predict"),
]
CHATS = [
    ({"messages": []}, "$.messages"),
    ({"messages": [{"role": "king", "content": "a"}]}, "$.messages[0].role"),
    ({"messages": [{"role": "user"}]}, "needs content"),
    ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "image_url"),
    ({"messages": USER, "echo": True}, "echo is not supported"),
    ({"messages": USER, "reasoning_effort": "high"}, "reasoning_effort is not supported"),
    ({"messages": USER, "continue_final_message": True, "add_generation_prompt": True}, "excludes"),
    ({"messages": USER, "tools": [TOOL], "functions": [{"name": "f"}]}, "not both"),
    ({"messages": USER, "function_call": {"name": "f"}}, "function_call names f"),
    ({"messages": USER, "tools": [{"type": "function", "function": UNUSABLE}]}, "function f: the schema in tools"),
    ({"messages": USER, "top_logprobs": 2}, "needs logprobs"),
    ({"messages": USER, "tool_choice": "required"}, "no tools"),
    ({"messages": USER, "tool_choice": TOOL}, "not in tools"),
    ({"messages": USER, "tools": [{"type": "function", "function": {"name": 'a"b'}}]}, "function.name"),
]


async def test_each_bad_request_is_refused_with_its_cause_and_disturbs_no_other(rig):
    bystander = rig.begin()
    submit = await rig.worker.submitted()
    rig.says("a bad request got through")
    for route, cases in ("/v1/completions", COMPLETIONS), ("/v1/chat/completions", CHATS):
        for body, cause in cases:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            response = await rig.http.post(route, data=io.BytesIO(data))
            assert response.status == 400, data[:80]
            error = (await response.json())["error"]
            assert error["type"] == "invalid_request_error"
            assert cause in error["message"], data[:80]
    rig.worker.send(Output(submit.id, rig.ids(" fine"), finish="length"))
    assert (await (await bystander).json())["choices"][0]["text"] == " fine"
    totals = await rig.totals()
    assert (totals["arrived"], totals["completed"], "failed" in totals) == (1, 1, False)
    count = len(COMPLETIONS) + len(CHATS)
    assert f'{{class="default",outcome="invalid"}} {count}.0' in await (await rig.http.get("/metrics")).text()


async def test_requests_right_at_the_limits_are_served(rig):
    rig.says("ok")
    assert (await rig.http.post("/v1/completions", data=nested(64))).status == 200
    assert (await rig.post(prompt=[5] * 2000, max_tokens=48)).status == 200
    assert (await rig.post(prompt=[5] * 2047)).status == 200
    long_tokens = " responsibilities" * 2000
    assert (await (await rig.post(prompt=long_tokens)).json())["usage"]["prompt_tokens"] == 2000


async def test_an_oversize_body_is_refused_with_or_without_a_stated_length(rig):
    async def chunks():
        for _ in range(5):
            yield b" " * 2**20

    for data in io.BytesIO(b" " * (limits.BODY_BYTES + 1)), chunks():
        response = await rig.http.post("/v1/completions", data=data)
        assert response.status == 413
        assert "limit of 4194304 bytes" in (await response.json())["error"]["message"]


async def test_a_body_that_never_ends_is_given_up(rig, monkeypatch):
    monkeypatch.setattr(limits, "BODY_WAIT_S", 0.05)
    reader, writer = await asyncio.open_connection(*rig.url.removeprefix("http://").split(":"))
    writer.write(b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n{")
    assert b" 408 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize("sent", [b"", b"POST /v1/completions HTTP/1.1\r\n"])
async def test_a_connection_without_a_whole_request_is_closed(start, monkeypatch, sent):
    monkeypatch.setattr(limits, "IDLE_S", 0.05)
    reader, writer = await asyncio.open_connection(*(await start()).url.removeprefix("http://").split(":"))
    writer.write(sent)
    assert await asyncio.wait_for(reader.read(), 60) == b""
    writer.close()


async def test_what_a_worker_refuses_is_a_400_also_for_a_stream_and_counts_nowhere(rig):
    pending = rig.begin(stream=True)
    rig.worker.send(Output((await rig.worker.submitted()).id, finish="refused", error="it can never fit"))
    response = await pending
    assert (response.status, (await response.json())["error"]["message"]) == (400, "it can never fit")
    assert await rig.totals() == {}


async def test_others_are_served_while_a_long_prompt_is_being_tokenized(rig, processor, monkeypatch):
    entered, proceed, encode = threading.Event(), threading.Event(), processor.vocabulary.encode

    def slow_encode(text, *rest):
        if len(text) > 1000:
            entered.set()
            assert proceed.wait(20)
        return encode(text, *rest)

    monkeypatch.setattr(processor.vocabulary, "encode", slow_encode)
    rig.says("ok")
    long = rig.begin(prompt=" responsibilities" * 1000)
    await asyncio.to_thread(entered.wait, 20)
    assert (await rig.post()).status == 200
    assert not long.done()
    proceed.set()
    assert (await long).status == 200


async def test_a_fault_of_ours_is_a_500_and_logs_no_prompt(rig, processor, monkeypatch, caplog):
    def broken(text, *_):
        raise KeyError(text)

    monkeypatch.setattr(processor.vocabulary, "encode", broken)
    response = await rig.post(prompt="my secret")
    assert (response.status, (await response.json())["error"]["type"]) == (500, "server_error")
    assert "KeyError" in caplog.text
    assert "my secret" not in caplog.text
    assert await rig.totals() == {"arrived": 1, "failed": 1, "unanswered": 1}
