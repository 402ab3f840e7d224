"""Several models in the cluster file, and intents that name one."""

import pytest

from intent import conflicts
from intent.cluster.schema import Cluster
from intent.errors import InputError
from intent.files.documents import read_cluster
from tests.support.world import intent

MODELS = """
  price: {input: 1, output: 2}
  models:
    - {name: small, source: org/Small, aliases: [gpt-4o-mini]}
    - {name: embed, source: org/encoder}
    - {name: coder, price: {input: 0.20, output: 0.80}}
"""
WORKERS = """
  workers:
    - {name: w0}
    - {name: e0, model: embed}
    - {name: v0, model: coder, engine: vllm, url: "http://a.invalid"}
"""
PROVIDER = 'engine: openai, url: "http://b.invalid"'


def cluster(spec):
    return read_cluster(f"apiVersion: setpoint/v1\nkind: Cluster\nspec:\n{spec}".encode(), "file")


def test_each_worker_has_its_model_and_the_nearest_price():
    found = cluster(f"{MODELS}{WORKERS}    - {{name: o0, model: coder, {PROVIDER}, price: {{input: 5, output: 9}}}}")
    assert [(found.model_of(each).name, found.price_of(each).output) for each in found.workers] == [
        ("small", 2),
        ("embed", 2),
        ("coder", 0.8),
        ("coder", 9),
    ]
    assert found.sources == {"small": "org/Small", "embed": "org/encoder"}
    assert Cluster.model_validate(found.model_dump(mode="json", exclude_defaults=True)) == found


def test_the_short_form_is_one_model_named_as_its_source():
    (model,) = cluster("  model: ./my models/a.gguf").served
    assert (model.name, model.source) == ("./my models/a.gguf", "./my models/a.gguf")


def test_kv_is_fetched_only_from_a_worker_of_the_same_model():
    found = cluster(f"{MODELS}{WORKERS}")
    assert found.kv_address_of(found.workers[0]) is None
    found = cluster(f"{MODELS}{WORKERS}    - {{name: w1}}")
    assert found.kv_address_of(found.workers[0])


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("    - {name: x, model: smal}", 'worker x names the model "smal".*did you mean'),
        ("    - {name: x, model: gpt-4o-mini}", "alias, so write small"),
        ("    - {name: x, model: coder}", "model coder needs a source"),
        ("    - {name: p, role: prefill}\n    - {name: d, model: embed, role: decode}", "no decode worker"),
        ("    - {name: s, model: embed, role: spare}\n  replicas: {both: {max: 2}}", "only the first model"),
        ("    - {name: x, overflow: {classes: chat}}", "only an external worker"),
        ("  model: org/other", "model and models"),
        ("  apiKeys: [{class: chat, keyEnv: KEY, models: big}]", 'a key of class chat names the model "big"'),
    ],
)
def test_a_file_that_could_send_a_request_astray_is_refused(more, cause):
    with pytest.raises(InputError, match=cause):
        cluster(MODELS + WORKERS + more)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (MODELS, "model embed has no worker"),
        ("  models: [{name: a, source: x}, {name: b, aliases: a}]", 'aliases are named "a"'),
        (f"  workers: [{{name: w0}}, {{name: o, {PROVIDER}, overflow: {{classes: [chat]}}}}]", "has no price"),
        (
            f"  price: {{input: 0, output: 0}}\n  workers: [{{name: o, {PROVIDER}, overflow: {{classes: a}}}}]",
            "only overflow",
        ),
    ],
)
def test_every_model_needs_a_name_and_workers_of_its_own(spec, cause):
    with pytest.raises(InputError, match=cause):
        cluster(spec)


def test_intents_for_different_models_do_not_contradict():
    small, big = intent("a", "throughput <= 5/s", model="small"), intent("b", "throughput >= 9/s", model="big")
    of_chat = [each.model_copy(update={"traffic_class": "chat"}) for each in (small, big)]
    conflicts.check([*of_chat, intent("chat", "throughput >= 20/s")])
    with pytest.raises(conflicts.Conflict, match="contradicts"):
        conflicts.check([*of_chat, intent("chat", "throughput <= 8/s")])


@pytest.mark.parametrize("fields", [{"match": {"port": 22}}, {"objectives": ["bandwidth <= 1Gbit/s"]}])
def test_a_link_knows_no_models(fields):
    with pytest.raises(ValueError, match="model"):
        intent("copy", model="small", **fields)
