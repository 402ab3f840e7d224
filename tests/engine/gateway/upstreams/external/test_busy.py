from types import SimpleNamespace

import pytest

from engine.gateway.upstreams.external.busy import BusyTime


class Request(SimpleNamespace):
    __hash__ = object.__hash__


def test_a_servers_time_is_divided_by_tokens_and_idle_time_is_nobodys():
    busy, chat, batch = BusyTime(), Request(traffic_class="chat", busy_s=0), Request(traffic_class="batch", busy_s=0)
    busy.weigh(chat, 1, 10)
    busy.weigh(batch, 99, 12)
    busy.weigh(batch, 1, 13)
    assert busy.take(15) == pytest.approx({"chat": 2 + 0.01 + 1, "batch": 0.99 + 1})
    busy.weigh(chat, 0, 15)
    busy.weigh(batch, 0, 16)
    assert busy.take(99) == pytest.approx({"chat": 0, "batch": 1})
    assert (chat.busy_s, batch.busy_s) == pytest.approx((3.01, 2.99))


@pytest.mark.parametrize("fields", [{"stream": True}, {}, {"n": 2}])
async def test_an_external_workers_time_counts_against_a_share_however_it_answers(start, stand_in, fields):
    rig = await start(await stand_in("vllm"))
    rig.gateway.configure({"classes": {"default": {"each_tenant": {"max_engine_share": 1e-9}}}})
    responses = []
    for user in "aab":
        responses.append(await rig.post(user=user, **fields))
        await responses[-1].read()
    assert [each.status for each in responses] == [200, 429, 200]
