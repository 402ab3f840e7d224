"""A client gets the server's own answer, and its tokens are counted however they come."""

import asyncio
import io
import json

import pytest
from aiohttp import web

from engine.gateway import limits
from engine.gateway.upstreams.external.answers import AnswerStyle
from tests.support.external import DONE, delta, event, events_of, text
from tests.support.waiting import until

QUESTION = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]


async def directly(rig, **fields):
    path = "/v1/chat/completions" if "messages" in fields else "/v1/completions"
    body = {"model": "served"} | (fields if "messages" in fields else {"prompt": "Hello there", **fields})
    return await rig.workers[0].server.post(path, body)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_a_cap_counts_the_tokens_of_an_event_and_so_do_the_gaps(stand_in, start, engine):
    server = await stand_in(engine)
    rig = await start(server)
    server.together = 4
    await rig.post(max_tokens=12)
    assert (rig.totals()["output_tokens"], rig.totals()["itl"]) == (12, 8)
    rig.gateway.configure({"classes": {"default": {"max_token_rate": 0.01}}})
    request = rig.begin(stream=True, max_tokens=8)
    await until(lambda: len(server.bodies) == 2 and not rig.workers[0].queue.classes)
    assert (rig.totals()["output_tokens"], request.done()) == (13, False)
    rig.gateway.configure({})
    response = await request
    assert [each["choices"][0]["text"] for each in events_of(await response.read())] == [" 0 1 2 3", " 4 5 6 7"]
    assert rig.totals()["output_tokens"] == 20


async def test_tokens_that_only_the_final_usage_shows_are_held_to_a_cap_too(stand_in, start):
    server = await stand_in("llama.cpp")
    rig = await start(server)
    rig.gateway.configure({"classes": {"default": {"max_token_rate": 0.01}}})
    usage = {"prompt_tokens": 2, "completion_tokens": 5}
    server.script = [text("a b c d e", "length"), event({"choices": [], "usage": usage}), DONE]
    response = await rig.post(stream=True)
    await until(lambda: not rig.workers[0].queue.classes)
    assert (rig.totals()["output_tokens"], rig.totals()["completed"]) == (1, 0)
    rig.gateway.configure({})
    assert await response.read() == text("a b c d e", "length") + DONE
    assert (rig.totals()["output_tokens"], rig.totals()["completed"]) == (5, 1)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llama.cpp"])
async def test_a_stream_has_the_usage_that_its_client_asked_for_and_no_other(stand_in, start, engine):
    server = await stand_in(engine)
    rig = await start(server)
    for options in (None, {"include_usage": True}, {"include_usage": True, "continuous_usage_stats": True}):
        fields = {"stream": True, "stream_options": options}
        theirs, ours = await directly(rig, **fields), await rig.post(**fields)
        assert events_of(await ours.read()) == events_of(await theirs.read())


async def test_vllms_fingerprint_is_on_the_last_token_of_a_stream_without_usage(stand_in, start):
    rig = await start(await stand_in())
    rig.workers[0].monitor.probed.style = AnswerStyle(fingerprint="vllm-1")
    events = events_of(await (await rig.post(stream=True, max_tokens=2)).read())
    assert [each.get("system_fingerprint") for each in events] == [None, "vllm-1"]


async def test_a_joined_answer_of_sglang_names_the_weights_that_it_has_now(stand_in, start):
    server = await stand_in("sglang")
    rig = await start(server)
    server.weight_version = "step-2"
    await until(lambda: rig.workers[0].monitor.settings.weight_version == "step-2")
    assert (await (await rig.post()).json())["metadata"] == {"weight_version": "step-2"}
    assert len(server.bodies) == 1, "new weights need no new probe"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_a_joined_answer_has_all_the_fields_of_the_servers_own(stand_in, start, engine):
    server = await stand_in(engine)
    rig = await start(server)
    assert await (await rig.post()).json() == await (await directly(rig)).json()
    assert server.bodies[0]["stream"] is True


@pytest.mark.parametrize(
    ("engine", "fields"),
    [
        ("llama.cpp", {"logprobs": 2}),
        ("llama.cpp", {"stop": ["never"]}),
        ("sglang", {"messages": QUESTION, "return_token_ids": True}),
        ("vllm", {"logprobs": 0}),
        ("vllm", {"prompt_logprobs": 0}),
        ("vllm", {"messages": QUESTION, "tools": TOOLS}),
        ("vllm", {"a_field_of_next_year": 1}),
        ("vllm", {"stream_options": {"include_usage": True}}),
    ],
)
async def test_an_answer_that_might_not_join_is_asked_for_whole(stand_in, start, engine, fields):
    server = await stand_in(engine)
    rig = await start(server)
    ours, theirs = await rig.post(**fields), await directly(rig, **fields)
    assert (ours.status, await ours.read()) == (theirs.status, await theirs.read())
    assert "stream" not in server.bodies[0]


async def test_a_whole_answer_shows_no_gaps_between_its_tokens(stand_in, start):
    rig = await start(await stand_in())
    await rig.post(logprobs=1, max_tokens=5)
    assert [rig.totals()[name] for name in ("output_tokens", "ttft", "itl", "tpot")] == [5, 1, 0, 0]


@pytest.mark.parametrize("fields", [{"stream": True}, {}, {"tools": TOOLS}])
async def test_the_end_of_a_prefill_frees_the_next_though_no_text_has_come(stand_in, start, fields):
    server, speak = await stand_in(), asyncio.Event()
    rig = await start(server)
    await rig.configure(batch={"chunk": 16})
    role = [] if "tools" in fields else [delta(role="assistant", content="")]  # a whole answer shows nothing
    server.script = [*role, speak, delta("stop", content="a"), DONE]
    requests = [rig.begin("batch", messages=[{"role": "user", "content": f"{n} " * 200}], **fields) for n in range(3)]
    await until(lambda: server.open == 3)
    assert not rig.totals()["ttft"]
    speak.set()
    assert [each.status for each in await asyncio.gather(*requests)] == [200] * 3


async def test_a_report_of_progress_is_not_the_end_of_a_prefill(stand_in, start):
    server, speak = await stand_in("llama.cpp"), asyncio.Event()
    rig = await start(server)
    progress = event({"choices": [{"index": 0, "delta": {"role": "assistant"}}], "prompt_progress": {"processed": 1}})
    server.script = [progress, speak, delta("stop", content="a"), DONE]
    request = rig.begin(messages=QUESTION, stream=True)
    await until(lambda: any(request._held or request._ready for request in rig.workers[0].in_flight))
    assert rig.workers[0].queue.classes["default"].granted
    speak.set()
    await request


async def test_vllm_gets_a_long_prompt_ahead_in_whole_blocks_under_the_requests_own_salt(stand_in, start):
    server = await stand_in()
    rig = await start(server)
    rig.workers[0].monitor.probed.block_tokens = 16
    await rig.configure(batch={"chunk": 40, "priority": 20})
    prompt = list(range(100))
    assert (await rig.post("batch", prompt=prompt, model="adapter", cache_salt="s")).status == 200
    assert [body["prompt"] for body in server.bodies] == [prompt[:32], prompt[:64], prompt]
    assert {(body["model"], body["cache_salt"], body["priority"]) for body in server.bodies} == {("adapter", "s", 20)}


async def test_a_vllm_that_cuts_prompts_itself_gets_slices_only_of_one_that_would_be_alone(stand_in, start):
    server, finish = await stand_in(), asyncio.Event()
    rig = await start(server)
    probed = rig.workers[0].monitor.probed
    probed.block_tokens, probed.chunk = 32, 16
    await rig.configure(batch={"chunk": 32})
    await rig.post("batch", prompt=[1] * 64)
    server.script = [text("a"), finish, DONE]
    other = await rig.post(prompt=[2], stream=True)
    server.script = None
    await rig.post("batch", prompt=[3] * 64)
    other.close()
    assert [len(body["prompt"]) for body in server.bodies] == [32, 64, 1, 64]


@pytest.mark.parametrize("kind", ["image_url", "input_audio"])
async def test_a_photo_is_passed_on(stand_in, start, kind):
    server = await stand_in()
    rig = await start(server)
    messages = [{"role": "user", "content": [{"type": kind, kind: {"url": "data:;base64," + "A" * 4_400_000}}]}]
    response = await rig.http.post("/v1/chat/completions", data=io.BytesIO(json.dumps({"messages": messages}).encode()))
    assert (response.status, server.bodies[0]["messages"] == messages) == (200, True)


@pytest.mark.parametrize(("unit", "count"), [(b" ", limits.EXTERNAL_BODY_BYTES), (b"1, ", limits.JSON_COMMAS + 1)])
async def test_a_body_over_the_limits_is_refused(stand_in, start, unit, count):
    server = await stand_in()
    rig = await start(server)
    server.script = lambda body: web.Response(status=418)
    response = await rig.http.post("/v1/completions", data=io.BytesIO(b'{"prompt": [%b1]}' % (unit * count)))
    assert response.status == 413
