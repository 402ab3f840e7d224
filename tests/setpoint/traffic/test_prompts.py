from itertools import takewhile

import pytest

from setpoint.traffic.geometry import measure
from setpoint.traffic.prompts import generated, scaled
from setpoint.traffic.traces import Trace, TraceRequest


def shared(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=True))))


def trace_of(*blocks, block_tokens=512):
    requests = [TraceRequest(3.0 * at, len(ids) * block_tokens, 200, tuple(ids)) for at, ids in enumerate(blocks)]
    return Trace("test", requests, block_tokens)


@pytest.mark.parametrize("limit", [2048, 100, 40])
def test_the_shared_part_of_two_prompts_keeps_its_share_even_when_a_block_is_under_a_token(limit):
    trace = trace_of(range(100), [*range(75), *range(200, 225)], range(300, 400), block_tokens=64)
    workload = scaled(trace, limit, 20)
    first, second, other = (call.prompt for call in workload)
    assert (workload.prompt_factor, workload.output_factor) == (limit / 6400, 0.1)
    assert (len(first), shared(first, second), shared(first, other)) == (limit, limit * 0.75, 0)


def test_prompts_repeat_with_the_seed_and_fit_a_small_vocabulary():
    once, again, other = (list(scaled(generated(1, 100), 128, 8, seed)) for seed in (0, 0, -1))
    assert once == again
    assert all(a.prompt[:8] != b.prompt[:8] for a, b in zip(once, other, strict=True))
    assert all(0 < len(call.prompt) <= 128 and 0 < call.max_tokens <= 8 and max(call.prompt) < 1000 for call in once)


def test_one_huge_request_loses_its_tail_and_does_not_shrink_the_others():
    calls = list(scaled(trace_of(*[[1]] * 30, range(1, 500)), 256, 8))
    assert {tuple(call.prompt) for call in calls} == {tuple(calls[0].prompt)}
    assert len(calls[0].prompt) == 256


def test_a_trace_without_prefixes_shares_none_and_is_never_enlarged():
    first, second = scaled(Trace("test", [TraceRequest(0, 40, 0)] * 2, None), 256, 8)
    assert (len(first.prompt), first.max_tokens, shared(first.prompt, second.prompt)) == (40, 1, 0)


def test_a_pause_is_measured_between_turns_and_not_between_users_of_one_system_prompt():
    geometry, _ = measure(trace_of([0, 1, 2], [0, 7, 8], [0, 1, 2, 3]))
    assert (geometry.continuations, geometry.pause_s["max"], geometry.paused_conversations) == (1, 6, 1)
