"""The engine in one process, on a tiny random model."""

import json
import math

import pytest
import torch

from engine.checkpoint import load_tokenizer
from engine.gateway.output.formats import OutputFormat
from engine.knobs import WorkerKnobs
from engine.sampling.grammar import GrammarCompiler
from engine.scheduler.scheduler import Refused
from engine.stats import MAX_STEPS
from engine.worker.thread import EngineThread
from tests.support.workers import END, VOCAB, Results, new_engine, prompt, run, submit


def steps(engine, count, results):
    for _ in range(count):
        results.take(engine.step())
    return results


def test_a_wholly_cached_prompt_computes_its_last_token_again(tiny):
    engine = new_engine(tiny)
    cold, warm = (run(engine, submit("a", prompt(32)))["a"] for _ in range(2))
    assert (cold.cached_tokens, warm.cached_tokens) == (0, 16)
    assert warm.tokens == cold.tokens


def test_tenants_share_no_prefix(tiny):
    engine = new_engine(tiny)
    assert [run(engine, submit("a", prompt(40), tenant=name))["a"].cached_tokens for name in "xyx"] == [0, 0, 32]


@pytest.mark.parametrize(
    "bad",
    [
        submit("b", []),
        submit("b", [1], max_tokens=0),
        submit("b", prompt(100), max_tokens=13),
        submit("b", [VOCAB]),
        submit("b", [-1]),
        submit("b", [1], temperature=math.nan),
        submit("b", [1], repetition_penalty=-1),
        submit("b", [1], logprobs=21),
        submit("a", [1]),
    ],
)
def test_a_request_that_cannot_be_served_is_refused_and_one_that_just_fits_is_served(tiny, bad):
    engine = new_engine(tiny, blocks=8)
    engine.add(submit("a", prompt(100), max_tokens=12))
    with pytest.raises(Refused):
        engine.add(bad)
    assert len(run(engine)["a"].tokens) == 12


def test_one_token_and_a_stop_token_give_every_block_back(tiny):
    engine = new_engine(tiny)
    free = run(engine, submit("a", prompt(20)))["a"].tokens
    results = run(engine, submit("one", prompt(20), 1), submit("stop", prompt(20), stop_tokens=(free[3],)))
    assert (results["one"].tokens, results["one"].finish) == (free[:1], "length")
    assert (results["stop"].tokens, results["stop"].finish) == (free[: free.index(free[3]) + 1], "stop")
    assert engine.report().free_blocks == 63


@pytest.mark.parametrize("kv_format", ["full", "int8"])
def test_chunks_and_recycled_blocks_full_of_nan_change_no_token(tiny, kv_format):
    expected = run(new_engine(tiny, kv_format=kv_format), submit("a", prompt(45), 20))["a"].tokens
    engine = new_engine(tiny, kv_format=kv_format, classes={"default": {"chunk": 7}})
    tiny.write_blocks(range(1, 64), torch.full((63, tiny.block_bytes), 255, dtype=torch.uint8))
    assert run(engine, submit("a", prompt(45), 20))["a"].tokens == expected


def test_prompts_that_evict_each_other_come_back_from_the_host_tier_until_it_shrinks(tiny):
    engine = new_engine(tiny, blocks=8, host_tier_bytes=2**20)

    def turn():
        return [run(engine, submit("a", prompt(97, seed)))["a"] for seed in range(3)]

    cold, warm = turn(), turn()
    assert [each.cached_tokens for each in warm] == [96] * 3
    before = engine.report()
    engine.configure(WorkerKnobs())
    after = engine.report()
    assert before.memory_bytes - after.memory_bytes == 12 * tiny.block_bytes
    assert (before.evicted_blocks, after.evicted_blocks) == (0, 12)
    lost = turn()
    assert [each.cached_tokens for each in lost] == [0] * 3
    assert [each.tokens for each in cold] == [each.tokens for each in warm] == [each.tokens for each in lost]


@pytest.mark.parametrize("lossy", [{"weights": "int4"}, {"weights": "int8", "kv_format": "int8"}])
def test_a_format_switch_drops_no_request_and_lossy_kv_never_serves_after_it(tiny, lossy):
    exact = run(new_engine(tiny), submit("a", prompt(60)))["a"].tokens
    engine = new_engine(tiny, **lossy, token_budget=32)
    run(engine, submit("before", prompt(60)))
    engine.add(submit("across", prompt(90, seed=1)))
    results = steps(engine, 1, Results())
    engine.configure(WorkerKnobs())
    assert len(run(engine, results=results)["across"].tokens) == 8
    after = run(engine, submit("a", prompt(60)), submit("b", prompt(90, seed=1)))
    assert (after["a"].cached_tokens, after["b"].cached_tokens) == (0, 0)
    assert after["a"].tokens == exact


def test_a_parcel_of_another_prompt_or_tenant_is_not_used(tiny):
    expected = run(new_engine(tiny), submit("a", prompt(40)))["a"].tokens
    for other in ({"tokens": [*prompt(38), 0, 0]}, {"tokens": prompt(40), "tenant": "other"}):
        sender = new_engine(tiny)
        run(sender, submit("a", send_to=("peer", 1), **other))
        engine = new_engine(tiny)
        engine.add(submit("a", prompt(40), awaits_kv=True))
        engine.deliver("a", sender.take_prefilled()[0].payload)
        assert run(engine)["a"].tokens == expected
        assert engine.report().steps[0].tokens == 40


def test_a_seed_reproduces_whatever_else_goes_on(tiny):
    def request(name, seed):
        return submit(name, [7, 8] * 9, 60, temperature=0.3, top_p=0.9, seed=seed, frequency_penalty=0.01)

    alone = run(new_engine(tiny), request("a", 1))["a"].tokens
    engine = new_engine(tiny, blocks=10, speculation=3)
    crowd = run(engine, request("b", 2), request("c", None), request("a", 1))
    report = engine.report()
    assert report.preemptions and report.drafted_tokens
    assert crowd["a"].tokens == alone != crowd["b"].tokens


def test_a_fault_in_sampling_fails_that_request_alone(tiny, monkeypatch):
    expected = run(new_engine(tiny), submit("good", [2]))["good"].tokens
    engine = new_engine(tiny)
    monkeypatch.setattr("engine.sampling.sampler.penalize", lambda *_: 1 / 0)
    results = run(engine, submit("bad", [1], presence_penalty=1), submit("good", [2]))
    assert (results["bad"].finish, results["good"].tokens) == ("error", expected)
    assert engine.report().free_blocks == 63


def test_a_failed_step_fails_its_requests_and_caches_nothing(tiny, monkeypatch):
    engine = new_engine(tiny)
    with monkeypatch.context() as patch:
        patch.setattr(tiny, "step", lambda _: 1 / 0)
        assert run(engine, submit("a", prompt(40)))["a"].finish == "error"
    again = run(engine, submit("a", prompt(40)))["a"]
    assert (again.finish, again.cached_tokens) == ("length", 0)


def test_a_worker_gives_up_after_ten_failed_steps_in_a_row_and_no_sooner(tiny, monkeypatch):
    thread, step, finishes = EngineThread(new_engine(tiny)), tiny.step, []
    monkeypatch.setattr(tiny, "step", lambda spans: step(spans) if len(finishes) == 9 else 1 / 0)

    def ask_again(outputs, _):
        finishes.extend(output.finish for output in outputs)
        assert len(finishes) <= 20
        thread.engine.add(submit("a", [1], 1))

    ask_again([], [])
    thread.run(ask_again)
    assert finishes == [*["error"] * 9, "length", *["error"] * 10]


def test_reports_stay_bounded_when_nobody_collects_them(tiny):
    engine = new_engine(tiny)
    run(engine, submit("a", [1], MAX_STEPS + 50))
    assert [len(engine.report().steps) for _ in range(2)] == [MAX_STEPS, 0]


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 1}, {"logprobs": 2}])
def test_output_follows_a_schema_and_forced_tokens_take_no_step(tiny, tiny_path, sampling):
    fields = {"remedy": {"enum": ["shrink", "grow"]}, "size": {"type": "integer", "minimum": 1, "maximum": 9}}
    schema = OutputFormat("", "schema", {"type": "object", "properties": fields, "required": [*fields]})
    grammar = json.dumps({"grammars": [schema.grammar()]})
    engine = new_engine(tiny, speculation=4)
    engine.add(submit("a", [1], 99, grammar=grammar, **sampling), GrammarCompiler(tiny_path, VOCAB).compile(grammar))
    result = run(engine)["a"]
    answer = json.loads(load_tokenizer(tiny_path).decode(result.tokens))
    assert answer["remedy"] in ("shrink", "grow") and 1 <= answer["size"] <= 9
    assert (result.finish, result.tokens[-1]) == ("stop", END)
    if "logprobs" in sampling:
        assert len(result.logprobs) == len(result.tokens)
    else:
        assert len(engine.report().steps) == 3  # the brace, and the two choices


@pytest.mark.parametrize("grammar", ["{", "start: absent", "start: " + "(" * 5000, " " * (2**20 + 1)], ids=len)
def test_a_grammar_that_cannot_be_enforced_is_refused(tiny_path, grammar):
    with pytest.raises(Refused, match="grammar"):
        GrammarCompiler(tiny_path, VOCAB).compile(grammar)


@pytest.mark.parametrize(("pattern", "lengths"), [("a+", range(6, 100)), ("a{1,3}", [4])])
def test_min_tokens_holds_under_a_grammar_for_as_long_as_it_can_go_on(tiny, tiny_path, pattern, lengths):
    engine, grammar = new_engine(tiny), f"start: /{pattern}/"
    for seed in range(8):
        request = submit(str(seed), [1], 99, grammar=grammar, min_tokens=5, temperature=100, seed=seed, logprobs=0)
        engine.add(request, GrammarCompiler(tiny_path, VOCAB).compile(grammar))
    assert [(each.finish, len(each.tokens) in lengths) for each in run(engine).values()] == [("stop", True)] * 8


@pytest.mark.parametrize(("tenant", "cached"), [("", 96), ("other", 0)])
def test_a_peer_gets_a_prefix_out_of_the_host_tier_and_the_holder_computes_nothing(tiny, tenant, cached):
    expected = run(new_engine(tiny), submit("a", [*prompt(100), *[1] * 20]))["a"].tokens
    holder = new_engine(tiny, blocks=9, host_tier_bytes=2**20)
    run(holder, submit("a", prompt(100))), run(holder, submit("evicts", prompt(100, 1))), holder.report()
    run(holder, submit("b", [*prompt(100), *[1] * 12], send_to=("peer", 1), cached_only=True, tenant=tenant))
    report = holder.report()
    assert (report.steps, report.free_blocks) == ([], 8)
    peer = new_engine(tiny)
    peer.add(submit("b", [*prompt(100), *[1] * 20], awaits_kv=True, tenant=tenant))
    peer.deliver("b", holder.take_prefilled()[0].payload)
    result = run(peer)["b"]
    assert (result.cached_tokens, result.tokens) == (cached, expected)


def test_a_long_prompt_leaves_in_parts_while_its_prefill_goes_on(tiny):
    whole = new_engine(tiny)
    run(whole, submit("a", prompt(200), send_to=("peer", 1)))
    engine, seen = new_engine(tiny, token_budget=40), []
    engine.add(submit("a", prompt(200), send_to=("peer", 1)))
    while engine.has_work:
        engine.step()
        seen += [(each.payload, engine.has_work) for each in engine.take_prefilled()]
    assert [(part.positions, part.more, busy) for part, busy in seen] == [
        (range(80), True, True),
        (range(80, 160), True, True),
        (range(160, 199), False, False),
    ]
    joined = torch.cat([torch.from_numpy(part.data) for part, _ in seen])[:12].view(torch.float32)
    assert torch.allclose(joined, torch.from_numpy(whole.prefilled[0].payload.data)[:12].view(torch.float32), atol=1e-3)
