"""Caps whose matches overlap: on real flows, and in the trees of random policies."""

import random
import socket
from collections import Counter
from dataclasses import replace

import pytest

from enforcers.link.policy import Flow, LinkClass
from enforcers.link.tree import build_tree
from intent.cluster.links import LinkSpec
from intent.errors import InputError
from setpoint.bench.link import testbed
from setpoint.bench.link.generated import faults, generate
from setpoint.lab.packets import encode
from tests.support.lab import on_port, policy, settles_at, shell
from tests.support.waiting import eventually

M = 10**6
SETS = 120


def to_host(lab, **knobs):
    return LinkClass(flows=(Flow(subnet=f"{lab.receiver.address}/32"),), **knobs)


def test_packets_that_two_caps_match_keep_to_the_tighter_and_show_in_the_status_of_both(lab):
    def observed():
        return [intent.objectives[0].observed for intent in client.status().intents]

    with testbed.control_plane(lab) as client:
        host = {"match": {"subnet": f"{lab.receiver.address}/32"}, "objectives": ["bandwidth <= 4Mbit/s"]}
        copy = {"match": {"port": 5201}, "objectives": ["bandwidth <= 10Mbit/s"]}
        client.apply(testbed.intent_file({"host": host, "copy": copy}))
        settles_at([lab.bulk(5201, flows=1)], 4 * M)
        of_one, of_other = eventually(observed, all)
        assert of_one == pytest.approx(of_other) and of_one < 4.4 * M
        # The status also carries what the agent says of tunnels.
        shell(lab.sender, f"ip link add vx0 up type vxlan id 1 remote {lab.receiver.address} dstport 4789")
        shell(lab.sender, "ip address add 10.99.0.1/24 dev vx0")
        with lab.sender.socket(kind=socket.SOCK_DGRAM) as udp:
            udp.sendto(b"", ("10.99.0.2", 9))
        eventually(lambda: [note for note in client.status().notes if "`interface: vx0`" in note])


def test_classes_share_a_cap_by_priority_and_the_tree_changes_shape_in_place(lab, agent):
    urgent, plain = on_port(22, priority=80), on_port(873, ceiling_bit_s=30 * M)
    agent.configure(policy(urgent=urgent, plain=plain))
    copies = [lab.bulk(port, flows=1) for port in (22, 873, 80)]
    capped = policy(urgent=urgent, plain=plain, host=to_host(lab, ceiling_bit_s=40 * M))
    agent.configure(capped)
    settles_at(copies, 40 * M)
    settles_at(copies[:1], 40 * M)
    copies[0].stop()
    settles_at(copies[1:], 40 * M)
    copies[2].stop()
    settles_at(copies[1:2], 30 * M)
    agent.configure(policy(plain=plain))
    eventually(lambda: lab.sender.tree() == build_tree(policy(plain=plain)))
    assert not [event for event in agent.report().events if "repaired" in event]


def leaf_of(tree, packet):
    def word(offset):
        return int.from_bytes(packet[offset : offset + 4])

    return next((f.minor for f in tree.filters if all(word(at) & mask == value for at, mask, value in f.keys)), None)


def ancestry(tree, minor):
    return [minor, *ancestry(tree, tree.classes[minor].parent)] if minor else []


def test_in_random_sets_one_class_of_the_tree_bounds_all_of_a_caps_packets_or_the_refusal_is_true():
    chance, seen = random.Random(3), Counter()
    link = LinkSpec.model_validate({"name": "kv", "interface": "kv0", "capacity": "1Gbit/s"})
    for _ in range(SETS):
        wishes = [
            replace(wish, hours=None, link=None, floor_mbit_s=wish.floor_mbit_s // 2, cap_mbit_s=cap)
            for wish in generate(chance)[:5]
            for cap in [chance.choice([None, 100, 300, 310, 500, 900])]
        ]
        try:
            tree = build_tree(testbed.policy(link, {wish.name: wish.spec() for wish in wishes}))
        except InputError as error:
            (reason, *_) = [words for words in faults(wishes) if words in str(error)]
            seen[reason] += 1
            continue
        assert not list(faults(wishes))
        for wish in (wish for wish in wishes if wish.cap_mbit_s):
            sample = chance.sample(sorted(wish.packets), min(20, len(wish.packets)))
            paths = [ancestry(tree, leaf_of(tree, encode(packet))) for packet in sample]
            common = set.intersection(*map(set, paths))
            assert 8 * min(tree.classes[minor].ceil_bytes_s for minor in common) <= wish.cap_mbit_s * M
            seen["shared"] += len({path[0] for path in paths}) > 1
        for minor, htb in tree.classes.items():
            assured = sum(each.rate_bytes_s for each in tree.classes.values() if each.parent == minor)
            assert assured <= 1.001 * htb.ceil_bytes_s
    assert seen["shared"] and seen["are assured"] and seen["cannot keep all three"], seen
