import math

import pytest

from enforcers.link.commands import tc_commands
from enforcers.link.errors import LinkError
from enforcers.link.policy import Flow, LinkPolicy
from enforcers.link.tree import build_tree
from intent.cluster.links import LinkSpec
from intent.errors import InputError
from intent.schema import Intent
from planner.model.desired import Desired
from planner.model.links.compile import link_class, stated_policy
from planner.model.links.critic import check, objections
from planner.model.store import StoredIntent
from planner.twin.link_rates import GOODPUT, delay_s, shares, transfer_s
from tests.support.lab import on_port, policy
from tests.support.world import START, site

M = 10**6
LINK = LinkSpec.model_validate({"name": "kv", "interface": "eth1", "capacity": "100Mbit/s"})
KV = {"chat": (Flow(ports=(9000, 9000), dscp=1),), "default": (Flow(ports=(9000, 9000)),)}


def intent(name, *objectives, **spec):
    return Intent.model_validate({"name": name, "objectives": objectives, **spec})


def capped(name, mbit_s, **match):
    return intent(name, f"bandwidth <= {mbit_s}Mbit/s", match=match)


def test_each_match_has_its_own_queue_and_kv_keeps_its_class_name():
    intents = [
        intent("chat", "link_share >= 30%", priority="high"),
        intent("a", "bandwidth <= 20Mbit/s", match={"port": 873, "protocol": "tcp"}, **{"class": "default"}),
        intent("b", "bandwidth <= 5Mbit/s", match={"subnet": "10.0.0.0/8"}, **{"class": "default"}),
        intent("elsewhere", match={"port": 1}, link="other"),
    ]
    classes = stated_policy(LINK, intents, KV).classes
    assert {name: (each.priority, each.guarantee_bit_s, each.ceiling_bit_s) for name, each in classes.items()} == {
        "chat": (60, 30 * M, None),
        "default": (40, 0, None),
        "default (tcp port 873)": (40, 0, 20 * M),
        "default (10.0.0.0/8)": (40, 0, 5 * M),
    }
    assert all(link_class(each) in classes for each in intents[:3])


def test_an_intent_for_one_link_adds_to_the_one_for_every_link():
    both = [intent("chat", "bandwidth <= 50Mbit/s", priority="low"), intent("chat", "bandwidth <= 9Mbit/s", link="kv")]
    chat = stated_policy(LINK, both, KV).classes["chat"]
    assert (chat.priority, chat.ceiling_bit_s) == (20, 9 * M)


def test_without_kv_default_is_all_that_no_match_claims():
    stated = stated_policy(LINK, [intent("default", "bandwidth <= 20Mbit/s"), intent("chat", "ttft <= 1s")], {})
    assert {name: each.flows for name, each in stated.classes.items()} == {"default": (Flow(),)}


def test_a_delay_target_shortens_the_queue_enough_for_a_busy_link_and_a_loss_target_lengthens_it():
    intents = [intent("chat", "link_delay <= 10ms"), intent("default", "packet_loss <= 0.1%")]
    stated = stated_policy(LINK, intents, KV)
    everyone = dict.fromkeys(("chat", "default", "unmatched"), math.inf)
    assert 0.005 < delay_s(stated, everyone)["chat"] <= 0.01
    assert stated.classes["default"].queue_s == 1


@pytest.mark.parametrize(
    ("intents", "words"),
    [
        ([intent("a", "bandwidth >= 60Mbit/s"), intent("b", "link_share >= 40%")], '"a" and "b": guarantees add up'),
        ([intent("a", link="kvv")], 'no link "kvv"; did you mean "kv"'),
        ([intent("a", "bandwidth >= 60Mbit/s", "link_share <= 50%")], '"a": .* guaranteed 60Mbit/s and capped at 50'),
        ([intent("a", match={"port": "10-20"}), intent("b", match={"port": "15-30"}, priority="low")], "overlap"),
        ([intent("a", match={"dscp": 3}), intent("b", "bandwidth <= 1Mbit/s", match={"dscp": 3})], "overlap"),
        ([intent("a", "bandwidth <= 1kbit/s", match={"port": 1})], "below the 8kbit/s"),
        ([intent("default", "bandwidth <= 1Mbit/s")], "SSH, keeps 2Mbit/s"),
        (
            [capped("a", 9, port=1), capped("b", 9, port=2), capped("net", 4, subnet="10.0.0.0/8")],
            '"net" and "a" and "b": .* cannot keep all three',
        ),
        (
            [
                capped("all", 9, port="1-9"),
                *(intent(f"p{n}", "bandwidth >= 5Mbit/s", match={"port": n}) for n in (1, 2)),
            ],
            '"all" and "p1" and "p2": .* assured 10Mbit/s together',
        ),
        ([capped(f"r{n}", n, port=f"1-{n}") for n in range(1, 9)], "nest over 6 deep"),
        (
            [
                *(capped(f"n{n}", 1, subnet=f"10.{n}.0.0/16") for n in range(16)),
                *(intent(f"d{n}", match={"port": n + 1, "protocol": "tcp"}) for n in range(16)),
            ],
            "overlaps need over 256 queues",
        ),
    ],
)
def test_the_critic_refuses_and_names_the_intents(intents, words):
    with pytest.raises(InputError, match=words):
        check([LINK], intents)


@pytest.mark.parametrize("kv", [{}, {"default": (Flow(ports=(9000, 9000), protocol="tcp"),)}])
def test_the_critic_accepts_as_many_matches_as_the_link_has_filters_for(kv):
    ranges = [intent(f"r{n}", match={"port": f"{n}001-{n}998"}) for n in range(1, 21)]
    check([LINK], ranges[:-1], len(kv))
    build_tree(stated_policy(LINK, ranges[:-1], kv))
    with pytest.raises(LinkError, match="filters"):
        build_tree(stated_policy(LINK, ranges, kv))
    with pytest.raises(InputError, match=r'"r1" and .* filters, over its limit of 2000'):
        check([LINK], ranges, len(kv))


@pytest.mark.parametrize(("ports", "command"), [(3, "tc qdisc"), (9, "# eth1 cannot be shaped: overlapping caps nest")])
def test_stored_caps_that_would_now_be_refused_still_load_and_can_be_deleted_one_by_one(ports, command):
    intents = [capped("net", 4, subnet="10.0.0.0/8"), *(capped(f"p{n}", 9, port=n + 1) for n in range(ports))]
    desired = Desired(site(links=[LINK]), {each.name: StoredIntent(each, 1) for each in intents}).scheduled_at(START)
    assert tc_commands("eth1", desired.configuration.links["kv"])[0].startswith(command)
    with pytest.raises(InputError, match="cannot keep all three"):
        desired.with_intents([intent("chat")], (), START)
    assert "p0" not in desired.with_intents((), ["p0"], START).stored


def test_guarantees_count_together_only_while_their_schedules_meet():
    day = intent("day", "link_share >= 90%", when="08:00-20:00")
    check([LINK], [day, intent("night", "link_share >= 90%", when="20:00-08:00")])
    with pytest.raises(InputError, match='"day" and "night"'):
        check([LINK], [day, intent("night", "link_share >= 90%", when="20:00-08:01")])


def test_a_proposed_policy_meets_objections_only_where_it_would_not_do_what_it_says():
    assert objections(policy(a=on_port(1, guarantee_bit_s=95 * M), b=on_port(2, priority=0)), 100 * M) == []
    for bad, words in [
        (policy(rate=101 * M), "over the link's capacity"),
        (LinkPolicy(rate_bit_s=M, min_rate_bit_s=2 * M), "least rate"),
        (policy(a=on_port(1, guarantee_bit_s=96 * M)), "add up to"),
        (policy(a=on_port(1, guarantee_bit_s=2 * M, ceiling_bit_s=M)), "over its cap"),
        (policy(a=on_port(1), b=on_port(1, priority=0)), "overlap"),
        (policy(**{f"c{n}": on_port(n, priority=50 + n) for n in range(5)}), "too few priority levels"),
    ]:
        (objection,) = objections(bad, 100 * M)
        assert words in objection


def wire_mbit_s(*arguments):
    return {name: round(rate / GOODPUT / M, 1) for name, rate in shares(*arguments).items()}


def test_guarantees_come_first_then_priority_and_peers_share_equally():
    stated = policy(
        high=on_port(1, priority=60, ceiling_bit_s=40 * M), low=on_port(2, priority=0, guarantee_bit_s=20 * M)
    )
    demand = dict.fromkeys(("high", "low", "ssh", "other"), math.inf)
    assert wire_mbit_s(stated, demand, None) == {"high": 40, "low": 20, "ssh": 20, "other": 20}
    assert wire_mbit_s(stated, {"high": GOODPUT * 5 * M, "low": math.inf}, None) == {"high": 5, "low": 95}


def test_a_cap_is_shared_by_the_matches_within_it_but_not_by_kv():
    intents = [capped("all", 30, protocol="tcp"), intent("ssh", priority="high", match={"port": 22, "protocol": "tcp"})]
    stated = stated_policy(LINK, intents, {"chat": (Flow(ports=(9000, 9000), protocol="tcp"),)})
    got = wire_mbit_s(stated, dict.fromkeys(("all (tcp)", "ssh (tcp port 22)", "chat"), math.inf))
    assert got == pytest.approx({"all (tcp)": 0, "ssh (tcp port 22)": 30, "chat": 70}, abs=0.6)


def test_priority_is_lost_on_a_slow_path_until_the_link_may_follow_it():
    fixed = policy(kv=on_port(1, priority=60), bulk=on_port(2, priority=0))
    following = fixed.model_copy(update={"min_rate_bit_s": 10 * M})
    demand, flows = {"kv": math.inf, "bulk": math.inf}, {"bulk": 4}
    assert wire_mbit_s(fixed, demand, 50 * M, flows) == {"kv": 10, "bulk": 40}
    assert wire_mbit_s(following, demand, 50 * M, flows) == {"kv": 47.5, "bulk": 0.5}
    assert delay_s(fixed, {"bulk": math.inf}, 50 * M)["kv"] > delay_s(following, {"bulk": math.inf}, 50 * M)["kv"] == 0


def test_a_guarantee_sets_the_time_of_a_transfer_under_a_higher_class():
    stated = policy(kv=on_port(1, guarantee_bit_s=32 * M), top=on_port(2, priority=80))
    assert transfer_s(stated, "kv", 2 * M, {"top": math.inf}) == pytest.approx(0.5 * 1514 / 1448)


@pytest.mark.parametrize(
    ("broad", "narrow"),
    [
        ({"port": "10-20"}, [{"port": "10-14"}, {"port": "15-20"}]),
        ({"port": 10}, [{"port": 10, "protocol": "tcp"}, {"port": 10, "protocol": "udp"}]),
        ({"subnet": "10.0.0.0/8"}, [{"subnet": each} for each in ("10.0.0.0/9", "10.128.0.0/10", "10.192.0.0/10")]),
        ({"port": "1-2"}, [{"port": 1}, {"port": 2, "protocol": "tcp"}, {"port": 2, "protocol": "udp"}]),
    ],
)
def test_a_guarantee_is_refused_only_if_narrower_matches_together_take_all_of_its_packets(broad, narrow):
    guaranteed = intent("all", "bandwidth >= 50Mbit/s", match=broad)
    parts = [intent(f"p{n}", match=match) for n, match in enumerate(narrow)]
    with pytest.raises(InputError, match="take every packet of all"):
        check([LINK], [guaranteed, *parts])
    check([LINK], [capped("all", 50, **broad), *parts])
    for left_out in parts:
        check([LINK], [guaranteed, *(each for each in parts if each is not left_out)])
