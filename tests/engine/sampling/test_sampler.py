import math

import pytest
import torch

from engine.messages import Sampling, Submit
from engine.sampling.sampler import sample
from engine.scheduler.sequence import Sequence
from engine.scheduler.step import Step
from engine.span import Span

LOGITS = torch.tensor([0.1, 0.4, 0.05, 0.3, 0.15]).log()


def pick(logits, samplings, prompt=(0,), output=(), draft=()):
    sequences = [Sequence(Submit(str(n), list(prompt), each), "") for n, each in enumerate(samplings)]
    for sequence in sequences:
        sequence.extend(list(output))
    spans = [Span([0, *draft], 0, [1], 1 + len(draft))] * len(sequences)
    return sample(Step(sequences, spans, []), logits.expand(len(spans) * (1 + len(draft)), -1).clone(), {}).collect()


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-60}, [0, 1, 0, 0, 0]),
        ({"temperature": 1}, [10, 40, 5, 30, 15]),
        ({"temperature": 0.5}, [100, 1600, 25, 900, 225]),
        ({"temperature": 1, "top_k": 2}, [0, 40, 0, 30, 0]),
        ({"temperature": 1, "top_k": 99}, [10, 40, 5, 30, 15]),
        ({"temperature": 1, "top_p": 0.75}, [0, 40, 0, 30, 15]),
        ({"temperature": 1, "top_p": 0.75, "top_k": 3}, [0, 40, 0, 30, 0]),
        ({"temperature": 1, "min_p": 0.3}, [0, 40, 0, 30, 15]),
        ({"temperature": 0.5, "min_p": 0.3}, [0, 1600, 0, 900, 0]),
        ({"temperature": 1, "min_p": 0.3, "top_p": 0.8}, [0, 40, 0, 30, 0]),
        ({"temperature": 1, "min_tokens": 1, "stop_tokens": (1, 2)}, [10, 0, 0, 30, 15]),
        ({"temperature": 1, "top_p": 0}, [0, 1, 0, 0, 0]),
    ],
    ids=str,
)
def test_tokens_come_with_the_stated_probabilities(settings, weights):
    picks = pick(LOGITS, [Sampling(seed=seed, **settings) for seed in range(3000)])
    counts = torch.tensor([picked.tokens[0] for picked in picks]).bincount(minlength=5)
    assert (counts / 3000).tolist() == pytest.approx([weight / sum(weights) for weight in weights], abs=0.03)
    assert (counts > 0).tolist() == [weight > 0 for weight in weights]


def test_tokens_far_apart_in_the_vocabulary_keep_their_probabilities():
    places, logits = [0, 255, 256, 700, 999], torch.full([1000], -math.inf)
    logits[places] = LOGITS
    tokens = [picked.tokens[0] for picked in pick(logits, [Sampling(temperature=1, seed=-n) for n in range(3000)])]
    assert set(tokens) == set(places)
    assert [tokens.count(place) / 3000 for place in places] == pytest.approx(LOGITS.exp().tolist(), abs=0.03)


def test_requests_without_a_seed_differ():
    assert len({picked.tokens[0] for picked in pick(torch.zeros(1000), [Sampling(temperature=1)] * 20)}) > 10


@pytest.mark.parametrize(
    ("settings", "token"),
    [({"presence_penalty": 0.4}, 0), ({"frequency_penalty": 0.4}, 1), ({"repetition_penalty": 2}, 2)],
)
def test_penalties_count_what_their_definitions_say(settings, token):
    (picked,) = pick(torch.tensor([3.0, 2.5, 2.0]), [Sampling(**settings)], prompt=[1], output=[0, 0])
    assert picked.tokens == [token]


def test_a_draft_is_kept_up_to_its_first_mistake_and_penalized_like_output():
    assert pick(LOGITS, [Sampling()], draft=[1, 3, 1])[0].tokens == [1, 1]
    assert pick(LOGITS, [Sampling(presence_penalty=9)], draft=[1, 3])[0].tokens == [1, 3, 4]


def test_min_tokens_counts_drafted_tokens_too():
    assert pick(LOGITS, [Sampling(min_tokens=3, stop_tokens=(1,))], output=[0], draft=[3, 3])[0].tokens == [3, 3, 1]


def test_logprobs_are_the_models_own():
    plain, scored = pick(LOGITS + 7, [Sampling(), Sampling(logprobs=2, presence_penalty=9)], output=[1])
    (logprob,) = scored.logprobs
    assert (plain.logprobs, scored.tokens) == ([], [3])
    assert logprob.logprob == pytest.approx(math.log(0.3), abs=1e-5)
    assert [(token, round(math.exp(score), 4)) for token, score in logprob.top] == [(1, 0.4), (3, 0.3)]


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_numbers_fail_their_own_request_alone(temperature):
    logits = torch.stack([LOGITS, torch.full([5], math.nan)])
    good, bad = pick(logits, [Sampling(temperature=temperature, top_k=1)] * 2)
    assert (good.tokens, good.error, bad.tokens) == ([1], None, [])
    assert "not finite" in bad.error
