import asyncio
import socket

import openai
import pytest

from engine.gateway import limits
from engine.messages import Logprob, Output, Recompute
from tests.support.waiting import until


async def test_the_least_loaded_worker_gets_the_request(start):
    rig = await start("both", "both")
    first, second = rig.workers
    pending = [rig.begin() for _ in range(4)]
    await first.submitted(2), await second.submitted(2)
    second.send(*[Output(submit.id, [5], finish="length") for submit in second.submits])
    await until(lambda: sum(task.done() for task in pending) == 2)
    pending += [rig.begin() for _ in range(2)]
    await second.submitted(4)
    assert len(first.submits) == 2
    for task in pending:
        task.cancel()


@pytest.mark.parametrize("decoder_first", [False, True])
async def test_split_roles_take_the_cache_and_transfer_figures_from_the_prefiller(start, monkeypatch, decoder_first):
    monkeypatch.setattr("engine.gateway.upstreams.embedded.job._PREFILLER_GRACE_S", 30)
    rig = await start("prefill", "decode")
    prefiller, decoder = rig.workers
    pending = rig.begin(prompt=[5] * 40, max_tokens=1)
    sender, receiver = await prefiller.submitted(), await decoder.submitted()
    assert (sender.id, sender.prompt, sender.send_to) == (receiver.id, receiver.prompt, decoder.info.kv_address)
    assert (sender.awaits_kv, receiver.awaits_kv, receiver.send_to) == (False, True, None)
    words = [
        (prefiller, Output(sender.id, finish="sent", cached_tokens=16, transfer_s=0.2, transfer_bytes=999)),
        (decoder, Output(sender.id, [100], finish="length", cached_tokens=39)),
    ]
    for worker, output in reversed(words) if decoder_first else words:
        worker.send(output)
        await rig.http.get("/health")
    assert (await (await pending).json())["usage"]["prompt_tokens_details"] == {"cached_tokens": 16}
    totals = await rig.totals()
    assert (totals["cached_tokens"], totals["transfer_bytes"], totals["kv_transfer_time"]) == (16, 999, 1)
    assert decoder.commands == [receiver]


@pytest.mark.parametrize("fault", ["error", "refused", "lost"])
async def test_the_decoder_recomputes_when_the_prefiller_fails(start, fault):
    rig = await start("prefill", "decode")
    prefiller, decoder = rig.workers
    pending = rig.begin()
    submit = await prefiller.submitted()
    if fault == "lost":
        prefiller.stop()
    else:
        prefiller.send(Output(submit.id, finish=fault, error="no route"))
    await until(lambda: Recompute(submit.id) in decoder.commands)
    decoder.send(Output(submit.id, [100], finish="length"))
    assert (await pending).status == 200


async def test_a_silent_prefiller_does_not_hold_up_a_finished_answer(start):
    rig = await start("prefill", "decode")
    prefiller, decoder = rig.workers
    decoder.answer = [100, 2]
    assert (await rig.post()).status == 200
    assert await until(lambda: prefiller.aborted) == [decoder.submits[0].id]


async def test_a_decoder_serves_alone_while_no_prefiller_is_connected(start):
    rig = await start("decode")
    rig.says("ok")
    assert (await rig.post()).status == 200
    assert not rig.worker.submits[0].awaits_kv


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hang_up_before_the_first_token_aborts_everywhere_and_counts_as_a_wait(start, stream):
    rig = await start("prefill", "decode")
    pending = rig.begin(stream=stream, n=2)
    for worker in rig.workers:
        await worker.submitted(2)
    pending.cancel()
    for worker in rig.workers:
        await until(lambda worker=worker: worker.aborted == [submit.id for submit in worker.submits])
    assert await rig.totals() == {"arrived": 1, "abandoned": 1, "ttft": 1, "e2e": 1}
    assert (await rig.report()).in_flight == []


async def test_a_hang_up_in_a_stream_aborts_and_frees_its_place(rig):
    await rig.configure(default={"max_in_flight": 1})
    rig.worker.answer = [100]
    (await rig.post(stream=True)).close()
    await until(lambda: rig.worker.aborted)
    assert (await rig.post(max_tokens=1)).status == 200
    totals = await rig.totals()
    assert (totals["arrived"], totals["completed"], totals["ttft"], "failed" in totals) == (2, 1, 2, False)


async def test_a_lost_worker_ends_its_requests_and_is_found_again(rig):
    waiting = rig.begin()
    await rig.worker.submitted()
    rig.worker.answer = [100]
    stream = await rig.chat(stream=True)
    rig.worker.stop()
    with pytest.raises(openai.APIError, match="worker w0 was lost"):
        [chunk async for chunk in stream]
    assert (await (await waiting).json())["error"]["code"] == "worker_lost"
    assert [(await waiting).status, (await rig.post()).status, (await rig.http.get("/health")).status] == [503] * 3
    totals = await rig.totals()
    assert (totals["arrived"], totals["failed"], totals["unanswered"]) == (3, 3, 2)
    await rig.worker.start()
    await until(rig.gateway.models.default.embedded.context_tokens)
    assert [(await rig.http.get("/health")).status, (await rig.post(max_tokens=1)).status] == [200, 200]


async def test_a_lost_workers_requests_move_to_another_unless_they_have_begun(start):
    rig = await start("prefill", "decode")
    prefiller, decoder = rig.workers
    waiting = rig.begin(prompt=[5] * 40, max_tokens=1)
    first = await prefiller.submitted()
    prefiller.send(Output(first.id, finish="sent", cached_tokens=0))
    await decoder.submitted()
    decoder.answer = [100]
    stream = await rig.chat(stream=True)
    prefiller.answer = [101]
    decoder.stop()
    with pytest.raises(openai.APIError, match="worker w1 was lost"):
        [chunk async for chunk in stream]
    answer = await (await waiting).json()
    assert (answer["choices"][0]["text"], answer["usage"]["prompt_tokens"]) == (rig.tokenizer.decode([101]), 40)
    again = prefiller.submits[2]
    assert (again.prompt, again.send_to, again.awaits_kv) == (first.prompt, None, False)
    assert (await rig.http.get("/health")).status == 200
    totals = await rig.totals()
    assert (totals["arrived"], totals["completed"], totals["failed"], "unanswered" in totals) == (2, 1, 1, False)


async def test_a_request_that_kills_its_workers_is_moved_only_twice(start):
    rig = await start(*["both"] * 4)
    pending, spared = rig.begin(), list(rig.workers)
    for _ in range(3):
        (victim,) = await until(lambda: [worker for worker in spared if worker.submits])
        spared.remove(victim)
        victim.stop()
    assert (await (await pending).json())["error"]["code"] == "worker_lost"
    assert spared[0].submits == []


async def test_a_worker_that_becomes_a_spare_finishes_its_requests_and_gets_no_more(start):
    rig = await start("both", "both")
    leaving, staying = rig.workers
    pending = rig.begin(max_tokens=1)
    submit = await leaving.submitted()
    leaving.announce("spare")
    leaving.send(Output(submit.id, [100], finish="length"))
    assert (await pending).status == 200
    staying.answer = [100]
    assert [(await rig.post(max_tokens=1)).status for _ in range(3)] == [200] * 3
    assert (len(leaving.submits), len(staying.submits)) == (1, 3)


async def test_an_error_in_one_choice_ends_the_others(rig):
    pending = rig.begin(n=2)
    await rig.worker.submitted(2)
    one, other = rig.worker.submits
    rig.worker.send(Output(one.id, finish="error", error="out of memory"))
    assert (await pending).status == 500
    assert await until(lambda: rig.worker.aborted) == [other.id]


async def test_a_reader_that_stops_holds_up_no_one_and_is_dropped(start, monkeypatch):
    monkeypatch.setattr(limits, "READER_STALL_S", 0.3)
    rig = await start("both", context_tokens=100_000)
    body = b'{"messages": [{"role": "user", "content": ""}], "stream": true, "logprobs": true, "top_logprobs": 20}'
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", int(rig.url.rpartition(":")[2])))
        deaf.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        submit = await rig.worker.submitted()
        rig.says("ok")
        wordy = Logprob(-1.0, [(rig.ids(" responsibilities")[0], -1.0)] * 20)
        async with asyncio.timeout(60):
            while not rig.worker.aborted:
                rig.worker.send(Output(submit.id, [100] * 100, [wordy] * 100))
                assert (await rig.post()).status == 200
    assert rig.worker.aborted == [submit.id]


async def test_a_worker_that_falls_silent_is_lost_with_no_control_plane_to_say_so(start, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_SILENT_S", 1)
    rig = await start("both")
    (worker,) = rig.workers
    pending = rig.begin()
    submit = await worker.submitted()
    worker.send(Output(submit.id, [100]))
    for _ in range(30):  # signs of life, for longer than the limit
        worker.send()
        await asyncio.sleep(0.05)
    assert not pending.done()
    assert (await (await pending).json())["error"]["code"] == "worker_lost"


async def test_a_worker_that_leaves_too_many_commands_unread_is_lost(start, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_BACKLOG_BYTES", 1000)
    monkeypatch.setattr(limits, "WORKER_SILENT_S", 3600)
    rig = await start("both", context_tokens=100_000)
    held = rig.begin()
    await rig.worker.submitted()
    rig.worker.stop_reading()
    unread = rig.begin(prompt=[[1000] * 50_000] * 12)  # 1.8 MB, more than a socket's buffer holds
    await until(held.done)
    for response in (await held, await unread):
        assert (response.status, (await response.json())["error"]["code"]) == (503, "worker_lost")


async def test_a_drain_lets_short_requests_finish_and_ends_the_rest_with_an_error(rig, monkeypatch):
    short, long = rig.begin(max_tokens=1), rig.begin(max_tokens=2)
    await rig.worker.submitted(2)
    monkeypatch.setattr("engine.gateway.service.DRAIN_S", 60)
    patient = asyncio.create_task(rig.gateway.drain())
    assert [(await rig.post()).status, (await rig.http.get("/health")).status] == [503, 503]
    rig.worker.send(*[Output(s.id, [100], finish="length") for s in rig.worker.submits if s.sampling.max_tokens == 1])
    assert (await short).status == 200
    assert not patient.done()
    monkeypatch.setattr("engine.gateway.service.DRAIN_S", 0)
    await rig.gateway.drain()
    assert (await (await long).json())["error"]["code"] == "shutting_down"
    await patient
