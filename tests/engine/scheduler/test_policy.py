"""Who runs when. No model: every sampled token is 1."""

import itertools
from collections import Counter

import pytest

from engine.knobs import WorkerKnobs
from engine.kv.cache import BlockCache
from engine.messages import Sampling, Submit
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.speculation import Drafter, rehearse

HIGH, LOW = {"priority": 80}, {"priority": 20}


class Bench:
    def __init__(self, blocks=4096, **knobs):
        self.scheduler = Scheduler(
            WorkerKnobs(**{"classes": {"high": HIGH, "low": LOW}} | knobs), BlockCache(blocks, 1)
        )
        self.work = Counter()
        self.finished = []
        self._numbers = itertools.count(2)

    def add(self, name, prompt, output=1, count=1, **role):
        for number in itertools.islice(self._numbers, count):
            sequence = self.scheduler.add(Submit(f"{name}{number}", [number] * prompt, Sampling(output), name, **role))
        return sequence

    def step(self):
        """The step's tokens by class."""
        step, work = self.scheduler.schedule(), Counter()
        for sequence, span in zip(step.sequences, step.spans, strict=True):
            work[sequence.request.traffic_class] += len(span.tokens)
        self.finished += self.scheduler.record(step, [[1] * span.logits for span in step.spans])
        self.work += work
        return work

    def flood(self, steps, **clients):
        """For each class, (clients, prompt, output) in a closed loop. Returns each class's share of the work."""
        self.work.clear()
        for _ in range(steps):
            present = Counter(each.request.traffic_class for each in self.scheduler.sequences.values())
            for name, (count, prompt, output) in clients.items():
                if count > present[name]:
                    self.add(name, prompt, output, count - present[name])
            self.step()
        return {name: self.work[name] / self.work.total() for name in clients}


def test_a_long_prompt_is_chunked_and_decode_goes_on_beside_it():
    bench = Bench(token_budget=100, classes={"high": HIGH, "low": LOW | {"floor": 0}})
    bench.add("low", 10, output=9, count=3)
    bench.step()
    bench.add("high", 250)
    assert [bench.step() for _ in range(3)] == [{"high": tokens, "low": 3} for tokens in (97, 97, 56)]


def test_chunk_and_max_running_bind_a_class_and_leave_the_rest_to_its_equals():
    bench = Bench(classes={"a": {"chunk": 30}, "b": {"max_running": 2}})
    bench.add("a", 20, count=5)
    bench.add("b", 20, count=5)
    assert bench.step() == {"a": 30, "b": 40}


@pytest.mark.parametrize("floor", [0.05, 0.5])
def test_an_urgent_prompt_runs_at_once_with_no_lower_prefill(floor):
    bench = Bench(classes={"high": HIGH, "flood": {}, "low": LOW | {"floor": floor}})
    for steps in range(10, 40):
        bench.flood(steps, flood=(8, 400, 16), low=(1, 300, 30))
        decoding = sum(sequence.decoding for sequence in bench.scheduler.sequences.values())
        bench.add("high", 40)
        work = bench.step()
        assert (work["high"], work.total()) == (40, 40 + decoding)


def test_a_class_is_served_first_come_first():
    bench = Bench(token_budget=16, max_running=2)
    added = [bench.add("low", length) for length in (90, 5, 40, 5)]
    while bench.scheduler.has_work:
        bench.step()
    assert bench.finished == added


def test_equal_classes_share_the_work_whatever_their_numbers():
    shares = Bench().flood(400, a=(20, 400, 2), b=(3, 1000, 2))
    assert shares["a"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("scarce", [{"max_running": 2}, {"blocks": 17}], ids=["slots", "blocks"])
def test_high_priority_preempts_and_the_preempted_keeps_its_prefix(scarce):
    bench = Bench(**scarce)
    bench.add("low", 100, output=10)
    newest = bench.add("low", 100, output=10)
    for _ in range(3):
        bench.step()
    bench.add("high", 30)
    assert bench.step() == {"high": 30, "low": 1}
    assert not newest.blocks
    assert bench.step() == {"low": 1 + 103 - 96}


def test_low_priority_preempts_nothing_that_is_higher():
    bench = Bench(max_running=2, classes={"high": HIGH, "low": LOW | {"floor": 0}})
    assert bench.flood(300, high=(4, 50, 20), low=(1, 50, 20))["low"] == 0
    assert bench.scheduler.preemptions == 0


@pytest.mark.parametrize("floor", [0.05, 0.3])
@pytest.mark.parametrize(
    ("knobs", "high"),
    [
        ({}, (16, 400, 4)),
        ({"token_budget": 32}, (16, 400, 4)),
        ({"max_running": 8}, (16, 20, 2000)),
        ({"max_running": 1}, (2, 20, 9000)),
        ({"max_running": 64, "token_budget": 16}, (40, 4, 500)),
        ({"blocks": 100}, (16, 740, 40)),
    ],
    ids=["prefill", "small-steps", "slots", "one-slot", "decode", "blocks"],
)
def test_a_minimum_share_holds_whatever_the_higher_class_uses_up(knobs, high, floor):
    bench = Bench(**knobs, classes={"high": HIGH, "low": LOW | {"floor": floor}})
    shares = bench.flood(400 if not knobs else 4000, high=high, low=(4, 100, 2))
    assert 0.9 * floor <= shares["low"] <= floor + 0.1
    assert any(sequence.request.traffic_class == "low" for sequence in bench.finished)


def test_a_minimum_share_is_not_banked_while_idle():
    bench = Bench()
    bench.flood(5, low=(1, 100, 1))
    bench.flood(200, high=(8, 400, 1))
    assert bench.flood(10, high=(8, 400, 1), low=(8, 400, 1))["low"] <= 0.05


def test_a_minimum_share_does_not_fire_for_a_class_that_has_had_its_share():
    bench = Bench()
    bench.flood(20, low=(8, 400, 1))
    assert bench.flood(3, high=(8, 400, 1), low=(8, 400, 1))["low"] == 0


def test_a_large_minimum_share_speeds_up_decode_under_a_flood_of_prefill():
    def others_work(floor):
        bench = Bench(classes={"high": HIGH, "low": LOW | {"floor": floor}})
        answer = bench.add("low", 20, output=40)
        bench.step()
        work = 0
        while not answer.finish:
            bench.flood(1, high=(8, 400, 1))
            work += bench.work["high"]
        return work

    assert others_work(0) == 39 * 511
    assert others_work(0.5) <= 4 * 512


def test_lowering_max_running_takes_effect_at_once():
    bench = Bench()
    bench.add("high", 10, output=9, count=2)
    bench.add("low", 10, output=9, count=4)
    bench.step(), bench.step()
    bench.scheduler.configure(bench.scheduler.knobs.model_copy(update={"max_running": 3}))
    assert bench.step() == {"high": 2, "low": 1}


def test_transfers_that_together_overflow_the_cache_all_finish():
    bench = Bench(blocks=12)
    waiting = [bench.add("low", 150, output=20, awaits_kv=True) for _ in range(6)]
    assert not bench.scheduler.has_work
    for sequence in reversed(waiting[1:]):
        bench.scheduler.deliver(sequence.id, range(149))
    while bench.scheduler.has_work:
        bench.step()
    assert (len(bench.finished), bench.work["low"]) == (5, 5 * 20)


def test_holding_a_class_holds_no_other():
    bench = Bench()
    bench.scheduler.hold("high", True)
    bench.add("high", 30, send_to=("peer", 1))
    bench.add("low", 20, send_to=("peer", 1))
    assert (bench.step(), bench.scheduler.has_work) == ({"low": 19}, False)
    bench.scheduler.hold("high", False)
    assert bench.step() == {"high": 29}
    assert [sequence.finish for sequence in bench.finished] == ["prefilled"] * 2


@pytest.mark.parametrize(
    ("tokens", "draft"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 9, 2, 3, 7, 1, 2, 3], [4, 5, 6]),
        ([0, 1, 2, 3, 4, 5, 9, 2, 3], [4, 5, 9]),
        ([0, 8, 9, 8, 9], [8, 9, 8]),
        ([1, 2, 3, 4, 2], []),
    ],
)
def test_a_draft_is_what_followed_the_longest_match(tokens, draft):
    assert Drafter().draft(tokens, 3) == draft


def test_a_rehearsal_counts_the_drafts_that_a_finished_request_would_have_had():
    prompt, output = [1, 2, 3, 4, 5, 6, 7], [9, 3, 4, 5, 6, 8, 9]
    assert rehearse(prompt + output, len(output)) == (7, 3, 2)  # after 3 4, 4 5 and 5 6; the last is wrong
