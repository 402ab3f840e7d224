"""The arithmetic and the guards of `setpoint bench engine`. Running it takes a peer and minutes."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from engine.backends.cpu.roofline import CpuRoofline
from engine.checkpoint.architecture import from_config
from intent.errors import InputError
from setpoint.bench.engine import Contest, Setup, against_llama, against_vllm, ceiling, main, summary
from setpoint.bench.support import engine_loads
from setpoint.bench.support.engine_loads import (
    FULL,
    LOADS,
    Load,
    LoadSet,
    Stream,
    Turns,
    decode_rate,
    pause_until_idle,
    take_turns,
    tokens_per_s,
)
from setpoint.bench.support.servers import llama_server
from setpoint.terminal.output import Failure

SIZES = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "vocab_size": 8}
SETUP = Setup("model", from_config({"model_type": "llama", "num_attention_heads": 1} | SIZES), 1, FULL, 1)
INT8, BF16 = Contest("peer", None, "int8", "int8", ()), Contest("peer", None, "bf16", "full", ())


def test_decode_is_timed_only_while_every_client_decodes():
    early = Stream(0, [1, 2, 3, 4, 5, 6], tokens=6)
    late_and_in_pairs = Stream(0, [2, 4, 6, 8], tokens=8)
    assert decode_rate([early, late_and_in_pairs]) == pytest.approx(2)


def test_clients_that_were_served_one_after_the_other_give_no_rate():
    with pytest.raises(Failure, match="at once"):
        decode_rate([Stream(0, [1, 2], 2), Stream(0, [3, 4], 2)])


def test_the_ceiling_is_set_by_memory_or_by_arithmetic():
    shape, load = SETUP.shape, Load("decode", clients=2, prompt_tokens=8, output_tokens=4)
    weights, kv = 8 * 64, 10 * 16
    assert ceiling(load, shape, INT8, CpuRoofline(1, 1e9, 1e9)) == pytest.approx(2 / (weights * 8.5 / 8 + 2 * kv * 4))
    assert ceiling(load, shape, BF16, CpuRoofline(1, 1e9, 1e9)) == pytest.approx(2 / (weights * 2 + 2 * kv * 4))
    assert ceiling(load, shape, INT8, CpuRoofline(1e9, 1, 4)) == pytest.approx(1 / (weights / 4 + kv))
    assert ceiling(load, shape, BF16, CpuRoofline(1e9, 1, 4)) == pytest.approx(1 / (weights + kv))


@pytest.mark.parametrize(
    ("ours", "roofline", "met"), [(30, 99, True), (29, 31, False), (24, 29, True), (23, 29, False)]
)
def test_a_goal_gives_way_only_to_a_roofline_that_forbids_it(ours, roofline, met):
    turns = Turns({(LOADS[0], "setpoint"): [ours], (LOADS[0], "peer"): [10]}, 0)
    assert summary(INT8, LOADS[0], 3, turns, roofline)["met"] == met


@pytest.mark.parametrize(("bf16_per_s", "activations", "goal"), [(0, "full", 1.5), (1, "full", 1.2), (4, "bf16", 1.2)])
def test_activations_are_rounded_only_where_vllm_rounds_its_own(tmp_path, bf16_per_s, activations, goal):
    contest = against_vllm(SETUP, tmp_path, CpuRoofline(1, 2, 8, bf16_per_s))
    assert (contest.activations, set(contest.goals)) == (activations, {goal})


def test_a_turn_waits_until_the_servers_rest(monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    pause_until_idle([SimpleNamespace(cpu_s=lambda: sum(pauses[:3]))])
    assert len(pauses) == 4


@pytest.mark.parametrize("shortcut", [{"completion_tokens": 1}, {"prompt_tokens_details": {"cached_tokens": 2}}])
async def test_a_server_that_did_less_work_is_not_timed(shortcut):
    async def answer(request):
        usage = {"prompt_tokens": 3, "completion_tokens": 2} | shortcut
        return web.Response(text=f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n")

    app = web.Application()
    app.router.add_post("/v1/completions", answer)
    async with TestServer(app) as server:
        with pytest.raises(Failure, match="did other work"):
            await tokens_per_s(str(server.make_url("")), "model", Load("decode", 1, 3, 2), [[1, 2, 3]])


@pytest.mark.parametrize(("error", "is_repeated"), [("Failed to parse input at pos 0", True), ("out of memory", False)])
async def test_a_turn_is_repeated_for_all_only_if_the_peer_cut_a_character(monkeypatch, error, is_repeated):
    asked = []

    async def answer(request):
        asked.append((await request.json())["prompt"])
        if len(asked) == 2:
            return web.Response(status=500, text=error)
        return web.Response(text=f"data: {json.dumps({'usage': {'prompt_tokens': 1, 'completion_tokens': 1}})}\n\n")

    monkeypatch.setattr(engine_loads, "pause_until_idle", lambda _: None)
    app, load = web.Application(), Load("prefill", 1, 1, 1)
    app.router.add_post("/v1/completions", answer)
    async with TestServer(app) as server:
        both = dict.fromkeys(("ours", "peer"), SimpleNamespace(url=str(server.make_url("")), cpu_s=lambda: 0))
        run = asyncio.to_thread(take_turns, both, "model", LoadSet((), (load,)), iter([[1], [2]]), 1)
        if is_repeated:
            assert [len(rates) for rates in (await run).rates.values()] == [1, 1]
            assert asked == [[1], [1], [2], [2]]
        else:
            with pytest.raises(Failure, match=error):
                await run


def test_a_missing_peer_is_explained(tmp_path):
    with pytest.raises(InputError, match="set LLAMA_SERVER"):
        main()
    (gguf := tmp_path / "other.gguf").write_bytes(bytes(300))
    with pytest.raises(InputError, match="is not model in Q8_0"):
        against_llama(SETUP, tmp_path, gguf)


def test_a_peer_that_dies_is_quoted(tmp_path):
    program = tmp_path / "peer"
    program.write_text("#!/bin/sh\necho bad magic\nexit 1\n")
    program.chmod(0o755)
    with pytest.raises(Failure, match="did not start: bad magic"), llama_server(program, program, 1, 1, 16):
        pass
