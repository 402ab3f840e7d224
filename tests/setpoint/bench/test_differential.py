import pytest

from setpoint.bench.differential import by_choice, differences

ANSWER = {"id": "a", "created": 1, "choices": [{"text": "x", "logprobs": [{"id": 5}]}], "timings": {"prompt_ms": 1.5}}


def test_ids_and_times_may_differ():
    assert not list(differences(ANSWER, ANSWER | {"id": "b", "created": 2, "timings": {"prompt_ms": 2}}))


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"choices": [{"text": "y", "logprobs": [{"id": 5}]}]}, ".choices[0].text"),
        ({"choices": [{"text": "x", "logprobs": [{"id": 6}]}]}, ".choices[0].logprobs[0].id"),
        ({"choices": []}, ".choices"),
        ({"timings": {}}, ".timings.prompt_ms"),
        ({"usage": None}, ".usage"),
    ],
)
def test_any_other_difference_is_named(change, place):
    assert [each.split()[0] for each in differences(ANSWER, ANSWER | change)] == [place]


def test_choices_may_interleave_but_each_ones_order_counts():
    def stream(*pieces):
        return by_choice("".join(f'data: {{"choices": [{{"index": {i}, "text": "{t}"}}]}}\n\n' for i, t in pieces))

    assert stream("0a", "1b", "0c") == stream("1b", "0a", "0c") != stream("0c", "1b", "0a")
