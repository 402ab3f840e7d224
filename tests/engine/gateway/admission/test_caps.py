"""Caps and budgets on a clock of the test's own, with no sockets."""

import contextlib
import heapq
import itertools
from datetime import datetime
from types import SimpleNamespace

import pytest

from engine.gateway import limits
from engine.gateway.admission import ledger_file
from engine.gateway.admission.controller import AdmissionController
from engine.gateway.admission.ledger import Ledger, calendar_period
from engine.gateway.admission.ledger_file import Used
from engine.gateway.admission.tenants import Caller, tenant_name
from engine.gateway.errors import RequestError
from engine.knobs import Budget, GatewayKnobs


def at(text):
    return datetime.fromisoformat(text).timestamp()


def budget(limit, metric="tokens", **more):
    return {"budgets": [{"metric": metric, "limit": limit, "period": "day"} | more]}


class Door:
    """The admission of class `rag`."""

    def __init__(self, knobs, path=None, prices=None, engines=1, now="2026-03-10T12:00Z"):
        self.now = at(now)
        self.knobs = GatewayKnobs(classes={"rag": knobs}, prices=prices or {})
        self.ledger = Ledger(path, lambda: self.now)
        self.controller = AdmissionController(lambda: self.knobs, self.ledger, lambda: engines, lambda: self.now)

    def begin(self, tenant="", prompt=10, output=10, n=1, worker="w0", has_key=False):
        """Returns the function that ends the request."""
        request = SimpleNamespace(model="m", prompt_tokens=prompt, output_tokens=0, busy_s=0.0, worker="", outcome=None)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.controller.admit(Caller("rag", tenant, has_key), request, 1, n))
            request.on_start(prompt, n * output)
            admitted = stack.pop_all()

        def end(busy_s=0.0, outcome="completed"):
            request.output_tokens = n * output if outcome == "completed" else 0
            request.busy_s, request.worker, request.outcome = busy_s, worker, outcome
            admitted.close()

        return end

    def serves(self, *args, **fields):
        try:
            self.begin(*args, **fields)()
        except RequestError as error:
            self.refusal = error
            return False
        return True


@pytest.mark.parametrize(
    ("period", "zone", "now", "start", "end"),
    [
        ("hour", "Asia/Kathmandu", "2026-03-10T12:00Z", "2026-03-10T11:15Z", "2026-03-10T12:15Z"),
        ("hour", "Europe/Berlin", "2026-10-25T01:30Z", "2026-10-25T01:00Z", "2026-10-25T02:00Z"),  # the second 02:30
        ("day", "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
        ("month", "America/New_York", "2027-01-01T03:00Z", "2026-12-01T05:00Z", "2027-01-01T05:00Z"),
        ("month", "UTC", "2028-02-29T23:59Z", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
    ],
)
def test_a_period_follows_the_local_calendar(period, zone, now, start, end):
    stated = Budget(metric="tokens", limit=1, period=period, timezone=zone)
    assert calendar_period(stated, at(now)) == (at(start), at(end))


def test_a_tenants_budget_binds_it_alone_and_lifts_at_local_midnight():
    door = Door({"each_tenant": budget(60, timezone="Europe/Berlin")})
    assert [door.serves(tenant) for tenant in "aaaab"] == [True, True, True, False, True]
    assert str(door.refusal) == (
        "tenant a of class rag is at its limit of 60 tokens in each day (tokens); it lifts at 2026-03-11T00:00+01:00"
    )
    assert (door.refusal.status, door.refusal.retry_after_s) == (429, 11 * 3600)
    assert door.controller.take_levels() == {"rag": {"tenant/tokens/day/Europe/Berlin": 60}}
    door.now += 11 * 3600
    assert door.serves("a")


def test_requests_at_once_and_many_choices_pass_a_budget_by_at_most_one_answer():
    door, ends = Door(budget(1000)), []
    assert not door.serves(output=100, n=128)
    assert "this request alone may need 12,710 tokens" in str(door.refusal)
    with pytest.raises(RequestError, match="may lift as they end"):
        for tenant in range(100):
            ends.append(door.begin(str(tenant), output=100))
    for end in ends:
        end()
    assert 900 < door.controller.take_levels()["rag"]["class/tokens/day/UTC"] <= 1100


def test_a_client_that_hangs_up_pays_for_its_prompt():
    door = Door(budget(1000))
    door.begin(prompt=1000)(outcome=None)
    assert not door.serves()


def test_spend_goes_by_the_price_of_the_worker_that_served():
    door = Door(budget(1, "spend"), prices={"w0": {"input": 1, "output": 2}, "w1": {"input": 100, "output": 400}})
    assert door.serves(prompt=1000, output=500) and door.serves(prompt=2000, output=2000, worker="w1")
    assert door.controller.take_levels()["rag"]["class/spend/day/UTC"] == pytest.approx(0.002 + 1.0)
    assert not door.serves()
    assert "$1 in each day (spend)" in str(door.refusal)


def test_a_request_is_not_refused_at_the_price_of_another_model():
    prices = {"w0": {"input": 0.1, "output": 0.1, "model": "m"}, "w1": {"input": 15, "output": 60, "model": "large"}}
    assert Door(budget(0.1, "spend"), prices=prices).serves(prompt=10_000)


def test_a_request_that_no_period_could_hold_is_not_told_to_wait_for_the_next():
    door = Door(budget(100))
    assert not door.serves(prompt=201)
    assert str(door.refusal).endswith("may need 201 tokens, so shorten it, or lower n or max_tokens")


def test_a_count_outlasts_a_gateway_that_never_closed_its_file(tmp_path):
    knobs = {"each_tenant": budget(20)}
    killed = Door(knobs, tmp_path / "tenants.db")
    assert killed.serves("a")
    restarted = Door(knobs, tmp_path / "tenants.db", now="2026-03-10T23:00Z")
    assert [restarted.serves(tenant) for tenant in "ab"] == [False, True]
    killed.ledger.close()
    restarted.ledger.close()


def test_a_file_that_cannot_be_written_lifts_no_cap_and_catches_up_later(tmp_path):
    path = tmp_path / "absent" / "tenants.db"
    door = Door(budget(40), path)
    assert [door.serves() for _ in range(3)] == [True, True, False]
    path.parent.mkdir()
    door.controller.settle()
    assert not door.serves()
    assert ledger_file.read(path, 0, door.now + 1) == {"rag": {"(anonymous)": Used(2, 20, 20)}}
    door.ledger.close()


def test_a_damaged_file_is_set_aside_and_counting_goes_on(tmp_path):
    path = tmp_path / "tenants.db"
    path.write_bytes(b"not a database" * 100)
    door = Door(budget(20), path)
    assert [door.serves(), door.serves()] == [True, False]
    door.ledger.close()
    assert ledger_file.read(path, 0, door.now + 1) == {"rag": {"(anonymous)": Used(1, 10, 10)}}
    assert (tmp_path / "tenants.db.damaged").read_bytes() == b"not a database" * 100


def test_merging_old_rows_keeps_every_total_and_a_local_month(tmp_path):
    path, knobs = tmp_path / "tenants.db", budget(10**9, period="month", timezone="Asia/Kathmandu")
    door = Door(knobs, path, now="2026-01-20T00:00Z")
    times = [door.now + 4201 * step for step in range(1400)]
    for door.now in times:
        assert door.serves("a")
    ledger_file.tidy(path, door.now)
    assert ledger_file.read(path, 0, door.now + 1) == {"rag": {"a": Used(1400, 14000, 14000)}}
    door.ledger.keep_only(set())  # it reads the file again
    in_march = sum(time >= at("2026-03-01T00:00+05:45") for time in times)
    assert door.controller.take_levels()["rag"]["class/tokens/month/Asia/Kathmandu"] == 20 * in_march
    door.ledger.close()


def test_invented_names_share_one_count_and_displace_nobody(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "TENANTS", 3)
    door = Door({"each_tenant": budget(40)}, tmp_path / "tenants.db")
    assert door.serves("real") and door.serves("real")
    assert sum(door.serves(f"invented-{number}") for number in range(500)) == 4
    assert not door.serves("real")
    assert door.serves("keyed", has_key=True)
    counted = ledger_file.read(tmp_path / "tenants.db", 0, door.now + 1)["rag"]
    assert counted.keys() == {"real", "invented-0", "invented-1", "(others)", "keyed"}
    door.now += limits.TENANT_KEPT_S + 1
    assert door.ledger.account_name(Caller("rag", "new")) == "new"
    door.ledger.close()


def test_names_that_are_unfit_to_show_stay_short_and_distinct():
    given = ["ann@example.com", "张三", "=cmd()", "+cmd()", "(others)", "a\x1b[2J", "x" * 999, "x" * 998, "\udc80"]
    names = list(map(tenant_name, given))
    assert names[:2] == given[:2] and len(set(names)) == len(given)
    assert all(name.isprintable() and len(name) <= 64 and name[0] not in "=+(" for name in names)


def test_concurrency_counts_sequences_for_the_tenant_and_for_the_class():
    door = Door({"max_sequences": 6, "each_tenant": {"max_sequences": 4}})
    end = door.begin("a", n=4)
    assert [door.serves("a"), door.serves("b", n=2), door.serves("b", n=3)] == [False, True, False]
    assert "class rag is at its limit of 6 sequences in flight (concurrency)" in str(door.refusal)
    assert door.controller.take_levels() == {"rag": {"class/concurrency": 6, "tenant/concurrency": 4}}
    end()
    assert door.serves("a", n=4)


def test_prompt_tokens_are_held_to_their_rate_also_across_a_sweep_of_idle_tenants():
    door, tokens = Door({"each_tenant": {"max_input_rate": 10}}), 0
    for _ in range(6000):
        door.now += 0.5
        door.controller.settle()
        tokens += 900 * door.serves("a", prompt=900)
    assert 0.95 * 30_000 <= tokens <= 30_000 + 910


@pytest.mark.parametrize(("share", "engines", "request_s"), [(0.2, 1, 0.1), (0.1, 1, 2), (0.25, 4, 0.5)])
def test_a_flood_gets_its_share_of_the_engines_time_and_no_more(share, engines, request_s):
    door, running, order, busy_s = Door({"max_engine_share": share}, engines=engines), [], itertools.count(), 0
    for _ in range(6000):
        door.now += 0.02
        while running and running[0][0] <= door.now:
            heapq.heappop(running)[2](request_s)
            busy_s += request_s
        with contextlib.suppress(RequestError):
            heapq.heappush(running, (door.now + request_s, next(order), door.begin()))
    assert busy_s / engines / 120 == pytest.approx(share, rel=0.12)
