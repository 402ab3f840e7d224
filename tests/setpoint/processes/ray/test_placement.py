import pytest

from intent.cluster.schema import Cluster
from intent.errors import InputError
from setpoint.processes.ray import runtime as on_ray
from setpoint.processes.ray.placement import RayNode, actor_specs, resolve_nodes

HEAD, GPUS, GONE = (
    RayNode("10.0.0.1", ("head",)),
    RayNode("10.0.0.2", ("big",), gpus=2),
    RayNode("10.0.0.3", alive=False),
)
KV = {"name": "kv", "interface": "eth1", "capacity": "1Gbit/s"}


def cluster(*workers, links=(), nodes=(HEAD, GPUS, GONE), running=(), **more):
    stated = Cluster.model_validate({"runtime": "ray", "workers": workers, "links": links, **more})
    return resolve_nodes(stated, nodes, running)


def test_a_worker_asks_for_a_gpu_where_it_could_get_one():
    workers = {"name": "any"}, {"name": "head", "node": "head"}, {"name": "cpu", "device": "cpu", "threads": 4}
    asked = actor_specs(cluster(*workers, {"name": "must", "device": "cuda", "node": "head"}), [HEAD, GPUS])
    assert [(order.process.node, order.cpus, order.gpus) for order in asked.values()] == [
        (None, 1, 1),
        ("10.0.0.1", 1, 0),
        (None, 4, 0),
        ("10.0.0.1", 1, 1),
    ]
    assert asked["worker/must"].needs == "node 10.0.0.1 does not have 1 CPU and a GPU free"
    assert actor_specs(cluster({"name": "any"}), [HEAD])["worker/any"].gpus == 0


def test_a_link_with_no_node_is_on_each_that_is_up_or_had_it():
    assert [link.name for link in cluster(links=[KV]).links] == ["kv@10.0.0.1", "kv@10.0.0.2"]
    assert cluster(links=[KV], running=["link/kv@10.0.0.3"]).links[-1].node == "10.0.0.3"
    assert [(link.name, link.node) for link in cluster(links=[KV | {"node": "big"}]).links] == [("kv", "10.0.0.2")]


def test_a_workers_task_does_not_change_with_the_nodes_or_the_other_workers():
    one = actor_specs(cluster({"name": "a"}, routing="round-robin"), [HEAD])["worker/a"]
    other = actor_specs(cluster({"name": "a"}, {"name": "b"}, routing="round-robin"), [HEAD, GPUS])["worker/a"]
    assert one.process == other.process


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"links": [KV | {"node": "bg"}]}, "Ray has no such node; it has 10.0.0.1, 10.0.0.2$"),
        ({"links": [KV, KV | {"name": "up", "node": "big"}]}, "two links use eth1 on 10.0.0.2"),
        ({"links": [KV | {"node": "big"}], "nodes": [GPUS, RayNode("10.0.0.9", ("big",))]}, "give the address"),
    ],
)
def test_a_node_that_is_unknown_ambiguous_or_shaped_twice_is_refused(stated, cause):
    with pytest.raises(InputError, match=cause):
        cluster(**stated)


def test_without_ray_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(on_ray.importlib.util, "find_spec", lambda name: None if name == "ray" else name)
    with pytest.raises(InputError, match=r"needs ray; on each node, run `pip install '\.\[ray\]'`"):
        on_ray.require_ray()
