import random
from collections import Counter

import pytest

from engine.knobs import ClassKnobs
from engine.scheduler.admission_queue import Ticket, Turns


def turns_with(tickets, **classes):
    turns = Turns(lambda name: ClassKnobs(**classes[name]))
    for ticket in tickets:
        turns.add(ticket)
    return turns


def test_a_class_has_only_so_many_prompt_tokens_in_flight_and_a_longer_prompt_goes_alone():
    tickets = [Ticket("batch", tokens) for tokens in (60, 40, 500, 10)]
    turns = turns_with(tickets, batch={"chunk": 100})
    assert list(turns.due(8)) == tickets[:2]
    turns.answered(tickets[0])
    assert list(turns.due(8)) == []
    turns.answered(tickets[1])
    assert list(turns.due(8)) == tickets[2:3]


def test_a_divisible_prompt_goes_in_equal_slices_on_one_seat():
    ticket, grants = Ticket("batch", 400, divisible=True), []
    turns = turns_with([ticket, Ticket("batch", 400)], batch={"chunk": 128})
    while ticket.tokens:
        assert list(turns.due(1)) == [ticket]
        grants.append(ticket.grant)
        turns.again(ticket, ticket.tokens - ticket.grant)
    assert grants == [100] * 4


def test_a_request_with_many_choices_is_not_overtaken_for_ever():
    first, wide, small = Ticket("low", 1), Ticket("high", 1, sequences=9), Ticket("low", 1)
    turns = turns_with([first], high={"priority": 60}, low={})
    assert list(turns.due(2)) == [first]
    turns.add(wide)
    turns.add(small)
    assert list(turns.due(2)) == []
    turns.remove(first)
    assert list(turns.due(2)) == [wide]


@pytest.mark.parametrize(("rival", "floor", "share"), [(60, 0, 0), (60, 0.05, 0.05), (60, 0.25, 0.25), (40, 0, 0.5)])
def test_a_class_gets_its_floor_under_a_higher_one_and_half_beside_an_equal(rival, floor, share):
    tickets = [Ticket(name, 100) for name in ("rival", "own") * 400]
    turns, served = turns_with(tickets, rival={"priority": rival}, own={"floor": floor}), Counter()
    for _ in range(400):
        (ticket,) = turns.due(1)
        served[ticket.traffic_class] += 1
        turns.remove(ticket)
    assert served["own"] / 400 == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_no_limit_is_ever_passed_and_every_request_is_served(seed):
    rng, classes = random.Random(seed), {"a": {"priority": 60, "max_running": 3}, "b": {"chunk": 50, "max_running": 2}}
    turns, live = turns_with([], **classes), []
    for step in range(3000):
        if step < 300:
            live.append(Ticket(rng.choice("ab"), rng.randint(1, 200), rng.choice([1, 1, 5]), rng.random() < 0.5))
            turns.add(live[-1])
        list(turns.due(4))
        seats = Counter()
        for ticket in live:
            seats[ticket.traffic_class] += ticket.seats
        granted = [each.grant for each in live if each.grant and each.traffic_class == "b"]
        assert seats.total() <= 4 and seats["a"] <= 3 and seats["b"] <= 2
        assert sum(granted) <= 50 or len(granted) == 1
        if not live:
            break
        ticket = rng.choice(live if rng.random() < 0.05 else [each for each in live if each.seats])
        if ticket.grant and ticket.grant < ticket.tokens:
            turns.again(ticket, ticket.tokens - ticket.grant)
        elif ticket.grant:
            turns.answered(ticket)
        else:
            turns.remove(ticket)
            live.remove(ticket)
    assert (live, turns.lanes, turns.seats, turns.backlog) == ([], {}, 0, 0)
