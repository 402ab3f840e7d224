"""The cluster file's sections, and what they refuse."""

import hashlib

import pytest

from intent.errors import InputError
from intent.files.documents import read_cluster


def read(spec):
    return read_cluster(f"apiVersion: setpoint/v1\nkind: Cluster\nspec: {{{spec}}}\n".encode(), "c.yaml")


def test_bounds_make_the_workers_of_their_roles_movable_and_listen_for_kv():
    workers = "workers: [{name: a}, {name: b, role: Spare}, {name: p, role: prefill}, {name: d, role: decode}]"
    cluster = read(f"Runtime: Ray, replicas: {{Prefill: {{Max: 2}}, decode: {{min: 1, max: 2}}}}, {workers}")
    assert [(bounds.least, bounds.most) for bounds in cluster.replicas.by_role().values()] == [(1, 2), (1, 2)]
    assert [worker.name for worker in cluster.workers if cluster.may_move(worker)] == ["b", "p", "d"]
    assert [worker.name for worker in cluster.workers if cluster.kv_address_of(worker)] == ["b", "p", "d"]


def test_a_link_on_every_node_answers_to_its_stated_name():
    links = "{name: kv, interface: eth1, capacity: 1Gbit/s}, {name: up, interface: eth2, capacity: 1Gbit/s, node: Gpu1}"
    everywhere, once = (link.on("10.0.0.2") for link in read(f"runtime: ray, links: [{links}]").links)
    assert (everywhere.name, once.name, once.node) == ("kv@10.0.0.2", "up", "10.0.0.2")
    assert [everywhere.is_meant_by(name) for name in (None, "kv", "up")] == [True, True, False]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("runtime: rays", "unknown runtime"),
        ("workers: [{name: a, node: gpu1}]", "add `runtime: ray`"),
        ("runtime: ray, workers: [{name: a, node: 'a b'}]", "is not a node"),
        ("runtime: ray, workers: [{name: a, netns: blue}]", "start a node in that namespace"),
        ("runtime: ray, workers: [{name: a, device: 'cuda:1'}]", "write `device: cuda`"),
        ("runtime: ray, workers: [{name: a, kvAddress: '10.0.0.1:7100'}]", "name its node"),
        ("workers: [{name: a}, {name: b, role: spare}]", "a spare worker would never run"),
        ("replicas: {both: {min: 3, max: 2}}", "min may not be the greater"),
        ("replicas: {both: {min: 0, max: 2}}", "min is"),
        ("replicas: {both: {min: 1}}", "max is missing"),
        ("replicas: {decoder: {max: 2}}", "unknown key"),
        ("replicas: {both: {min: 2, max: 3}}", "workers lists 1; start within the bounds"),
        ("pin: {role: decode}", "role cannot be pinned"),
    ],
)
def test_what_cannot_be_placed_or_bounded_is_refused_with_its_cause(spec, cause):
    with pytest.raises(InputError, match=f"c.yaml:3: .*{cause}"):
        read(spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("workers: [{name: p, role: prefill}]", "no decode worker"),
        ("workers: [{name: a}, {name: A}]", "two workers are named"),
        ("workers: [{name: a, engine: vllm}]", "no url"),
        ("links: [{name: kv, interface: eth1, capacity: 25}]", "no unit"),
        ("links: [{name: kv, interface: eth1}]", "capacity is missing"),
        ("links: [{name: a, interface: e0, capacity: 1Gbps}, {name: b, interface: e0, capacity: 1Gbps}]", "links use"),
        ("planner: {endpoint: 'http://localhost/v1'}", "no model"),
        ("apiKeys: []", "apiKeys is empty"),
        ("apiKeys: [{class: chat}]", "either keyEnv or sha256"),
        ("apiKeys: [{class: chat, keyEnv: sk-secret}]", "not hold the key$"),
        ("apiKeys: [{class: chat, sha256: secret}]", "not the key$"),
        (f"apiKeys: [{{class: chat, sha256: {hashlib.sha256().hexdigest()}}}]", "an empty key"),
        ("webhooks: [{secretEnv: S}]", "either url or urlEnv"),
        ("costPerHour: -1", "costPerHour"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(spec, cause):
    with pytest.raises(InputError, match=rf"^c.yaml:3: .*{cause}"):
        read(spec)
