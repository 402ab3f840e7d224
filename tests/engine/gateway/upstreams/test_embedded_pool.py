import asyncio

import pytest

from engine.gateway.block_ids import block_ids
from engine.ipc import wire
from engine.messages import Output, Recompute, RoutingStats
from tests.support.waiting import until

HISTORY = [7] * 320


async def answering(start, *roles, **knobs):
    rig = await start(*roles)
    await asyncio.to_thread(wire.call, rig.control, "configure", None, 30, knobs=knobs)
    for worker in rig.workers:
        worker.answer = [2]
    return rig


async def served_by(rig, prompt, **fields):
    before = [len(worker.submits) for worker in rig.workers]
    assert (await rig.post(prompt=prompt, **fields)).status == 200
    return [index for index, worker in enumerate(rig.workers) if len(worker.submits) > before[index]]


async def with_a_busy_holder(start, queued_tokens, block_bytes=1000, **knobs):
    """The first worker has the history, and so much else to compute. Returns the rig, and the next turn."""
    rig = await answering(start, "both", "both", **knobs)
    holder, other = rig.workers
    holder.answer = other.answer = None
    first = rig.begin(prompt=[*HISTORY, 1])
    holder.send(
        Output((await holder.submitted()).id, [2], finish="stop", routing_stats=RoutingStats(1000, block_bytes, 0.001))
    )
    await first
    rig.queued = rig.begin(prompt=[*HISTORY, *[3] * queued_tokens])
    await holder.submitted(2)
    turn = rig.begin(prompt=[*HISTORY, *[4] * 20])
    await holder.submitted(3) if knobs.get("peer_fetch", True) or queued_tokens < 300 else await other.submitted()
    return rig, turn


async def test_new_conversations_are_spread_and_each_then_stays_with_its_prefix(start):
    rig = await answering(start, "both", "both")
    firsts = [await served_by(rig, [stem] * 100) for stem in (5, 6, 7)]
    seconds = [await served_by(rig, [stem] * 150) for stem in (6, 6, 5, 7)]
    assert (firsts, seconds) == ([[0], [1], [0]], [[1], [1], [0], [0]])
    assert await served_by(rig, [5] * 150, cache_salt="another tenant") == [1]


async def test_round_robin_takes_no_notice_of_prefixes(start):
    rig = await answering(start, "both", "both", routing="round_robin")
    assert [await served_by(rig, HISTORY) for _ in range(4)] == [[0], [1], [0], [1]]


async def test_with_split_roles_the_prefiller_is_chosen_by_prefix(start):
    rig = await answering(start, "prefill", "prefill", "decode")
    chosen = [await served_by(rig, [stem] * 100) for stem in (5, 6, 6, 5)]
    assert chosen == [[0, 2], [1, 2], [1, 2], [0, 2]]


async def test_an_idle_worker_fetches_from_a_busy_one_and_that_counts_as_cached(start, monkeypatch):
    monkeypatch.setattr("engine.gateway.upstreams.embedded.job._PREFILLER_GRACE_S", 30)
    rig, turn = await with_a_busy_holder(start, 200)
    holder, other = rig.workers
    fetch, request = holder.submits[2], await other.submitted()
    assert (fetch.cached_only, fetch.prompt, fetch.send_to) == (True, HISTORY, other.info.kv_address)
    assert (request.id, request.awaits_kv) == (fetch.id, True)
    holder.send(Output(fetch.id, finish="sent", cached_tokens=0, transfer_s=0.01, transfer_bytes=999))
    await rig.http.get("/health")
    other.send(Output(fetch.id, [2], finish="stop", cached_tokens=304))
    assert (await (await turn).json())["usage"]["prompt_tokens_details"] == {"cached_tokens": 304}
    assert (await rig.totals())["transfer_bytes"] == 999
    rig.queued.cancel()


@pytest.mark.parametrize(
    ("queued", "settings", "stays"),
    [(200, {"block_bytes": 10**8}, True), (200, {"peer_fetch": False}, True), (900, {"peer_fetch": False}, False)],
)
async def test_without_a_fetch_that_pays_it_queues_or_recomputes_whichever_is_sooner(start, queued, settings, stays):
    rig, turn = await with_a_busy_holder(start, queued, **settings)
    assert [len(worker.submits) for worker in rig.workers] == ([3, 0] if stays else [2, 1])
    assert not any(submit.send_to or submit.awaits_kv for worker in rig.workers for submit in worker.submits)
    turn.cancel(), rig.queued.cancel()


async def test_a_fetch_that_takes_longer_than_recomputing_is_given_up(start, monkeypatch):
    monkeypatch.setattr("engine.gateway.upstreams.embedded.pool._MIN_FETCH_TIMEOUT_S", 0)
    rig, turn = await with_a_busy_holder(start, 200)
    holder, other = rig.workers
    request_id = holder.submits[2].id
    await until(lambda: Recompute(request_id) in other.commands and holder.aborted == [request_id])
    other.send(Output(request_id, [2], finish="stop"))
    assert (await turn).status == 200
    rig.queued.cancel()


def test_a_block_id_depends_on_the_secret_the_tenant_and_every_earlier_token():
    def last(secret=b"s", tenant="t", first=0):
        return block_ids(secret, tenant, [first, *range(1, 50)])[2]

    assert len({last(), last(), last(secret=b"z"), last(tenant="\ud800"), last(first=1)}) == 4
