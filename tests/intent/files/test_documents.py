import codecs
import json
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from intent.cluster.schema import Cluster
from intent.errors import InputError
from intent.files.documents import read_cluster, read_intents, to_yaml
from intent.schema import Intent

EXAMPLES = Path(__file__).parents[3] / "examples"
HEAD = "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {name: chat}\nspec:\n"
CLEAN = HEAD + "  priority: high\n  objectives:\n    - ttft p95 <= 1500ms\n"
CLUSTER = "apiVersion: setpoint/v1\nkind: Cluster\nspec:\n"
CANONICAL = {
    "name": "chat",
    "class": "chat",
    "priority": "high",
    "match": None,
    "when": None,
    "objectives": [{"metric": "ttft", "stat": "p95", "op": "<=", "value": 1.5}],
}
AS_JSON = {
    "apiVersion": "setpoint/v1",
    "kind": "Intent",
    "metadata": {"name": "chat"},
    "spec": {"priority": "high", "objectives": CANONICAL["objectives"]},
}
SPELLINGS = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": f"---\n---\n# note\n{CLEAN}---\n".encode(),
    "upper case": CLEAN.upper().encode(),
    "prose order": CLEAN.replace("ttft p95 <= 1500ms", "p95 ttft ≤ 1.5 sec").encode(),
    "strict sign": CLEAN.replace("<=", "<").encode(),
    "non-breaking spaces": CLEAN.replace(" ", "\u00a0").encode(),
    "full width": CLEAN.replace("<= 1500ms", "＜＝ １５００ｍｓ").replace("priority: ", "priority：").encode(),
    "json with tabs": json.dumps(AS_JSON, indent="\t").encode(),
    "merged keys": (CLEAN + "  <<: {priority: low}\n").encode(),
    "json list": json.dumps([AS_JSON]).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_was_saved(spelling):
    assert [intent.canonical() for intent in read_intents(SPELLINGS[spelling], "f")] == [CANONICAL]


@pytest.mark.parametrize(
    ("spec", "line", "cause"),
    [
        ("  objectives:\n    - itl <= 5ms\n    - ttft <= 1500\n", 7, "has no unit"),
        ("  objectives:\n    - tfft <= 1s\n", 6, 'did you mean "ttft"'),
        ("  priority: low\n  objetives: []\n", 6, 'did you mean "objectives"'),
        ("  priority: low\n  priority: high\n", 6, "duplicate key"),
        ("  priority: low\n  Priority: high\n", 6, "duplicate key"),
        ("  priority: hihg\n", 5, 'did you mean "high"'),
        ("  objectives: [cache_hit_rate >= 140%]\n", 5, "more than 100%"),
        ("  objectives:\n    - ttft <= 1,500ms\n", 6, "ambiguous"),
        ("  match:\n    protocol: tcp\n    port: 70000\n", 7, "not a port"),
        ("  when: 8-20\n", 5, "not a span"),
        ("  timezone: Europe/Berln\n", 5, "Europe/Berlin"),
        ("  window: 60\n", 5, "no unit"),
        ("  class: ../etc\n", 5, "not a valid name"),
        ("  class: Setpoint-Planner\n", 3, "Setpoint's own"),
        ("  priority: [high\n", 5, "not valid YAML"),
        ("\tpriority: high\n", 5, "tab"),
        ("  text: !!python/object:os.system x\n", 5, "tag"),
        ("  text: " + "[" * 50 + "]" * 50, 5, "nested"),
        ("  objectives: [bandwidth >= 2Gbps, bandwidth <= 1Gbps]\n", 1, "contradicts"),
        ("", 4, "spec is empty"),
    ],
)
def test_an_error_names_file_line_and_cause(spec, line, cause):
    with pytest.raises(InputError, match=rf"^chat\.yaml:{line}: .*{cause}"):
        read_intents((HEAD + spec).encode(), "chat.yaml")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.encode("utf-16-be"), "f:1: .*save the file as UTF-8"),
        (CLEAN.encode("utf-32"), "f:1: .*save the file as UTF-8"),
        (f"{CLEAN}# café\n".encode("cp1252"), "f:8: .*not valid UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "f:7: .*not valid UTF-16"),
        (f"# {'中' * 40}\n{CLEAN}\x1a".encode(), "f:9: .*U.001A"),
        (f"```yaml\n{CLEAN}```\n".encode(), "f:1: not valid YAML.*`"),
    ],
    ids=["utf-16 without a mark", "utf-32", "cp1252", "cut short", "ctrl-z", "fenced"],
)
def test_what_yaml_cannot_read_is_refused_with_its_line(data, message):
    with pytest.raises(InputError, match=message):
        read_intents(data, "f")


def test_alias_bombs_and_huge_files_are_refused():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    with pytest.raises(InputError, match="aliases"):
        read_intents(bomb.encode(), "f")
    with pytest.raises(InputError, match="larger than"):
        read_intents(b"#" * (2 << 20), "f")


def test_a_document_in_the_wrong_place_is_pointed_to_the_right_one():
    with pytest.raises(InputError, match="setpoint serve"):
        read_intents(CLUSTER.encode(), "f")
    with pytest.raises(InputError, match="setpoint apply"):
        read_cluster(CLEAN.encode(), "f")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("intents*.yaml")), ids=lambda path: path.name)
def test_intents_survive_yaml_and_the_store(path):
    intents = read_intents(path.read_bytes(), path.name)
    assert read_intents(to_yaml(intents).encode(), "again") == intents
    assert [Intent.model_validate(intent.model_dump(mode="json")) for intent in intents] == intents


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(
        st.sampled_from([*"a: #-'\"\\\n\t\r\x85\u00a0\u200b\u2028\ufeff：“”~😀", "nUll", "```", "---"]), min_size=1
    )
)
def test_any_text_that_json_can_hold_survives_yaml(parts):
    assume(set(parts) - {"\u200b", "\ufeff"})
    intents = read_intents(
        json.dumps(AS_JSON | {"metadata": {"name": "null"}, "spec": {"text": "".join(parts)}}).encode(), "f"
    )
    assert read_intents(to_yaml(intents).encode(), "again") == intents


def test_a_cluster_reads_in_base_units():
    spec = (
        "  costPerHour: 0.5\n  pin: {weights: INT8, tokenBudget: 64}\n  workers:\n    - {name: a, deviceTier: 1GiB}\n"
        "    - {name: old, engine: llama.cpp, url: 'http://127.0.0.1:8080'}\n"
        "  links: [{name: kv, interface: eth1, capacity: 25Gbit/s, takeOver: true}]\n"
    )
    cluster = read_cluster((CLUSTER + spec).encode(), "f")
    assert (cluster.cost_per_hour, cluster.pin) == (0.5, {"weights": "int8", "token_budget": 64})
    assert (cluster.workers[0].device_tier_bytes, cluster.workers[1].engine) == (2**30, "llama.cpp")
    assert (cluster.links[0].capacity_bit_s, cluster.links[0].take_over) == (25 * 10**9, True)


def test_no_workers_key_means_one_worker_and_an_empty_list_means_none():
    assert read_cluster(CLUSTER.encode(), "f") == Cluster()
    assert read_cluster((EXAMPLES / "cluster-links.yaml").read_bytes(), "f").workers == ()


def test_a_refused_pin_gets_its_line():
    def check_pin(pin):
        raise ValueError(f"no knob {next(iter(pin))}")

    with pytest.raises(InputError, match=r"^f:4: no knob wieghts"):
        read_cluster(f"{CLUSTER}  pin: {{wieghts: fp32}}\n".encode(), "f", check_pin)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from(["intents-links.yaml", "cluster.yaml"]),
    st.integers(0, 500),
    st.integers(0, 12),
    st.text("[]{}:,-&*!|>'\"\\%#?@ \n\t0x.é", max_size=6),
)
def test_a_damaged_file_reads_or_is_refused_by_name(name, at, cut, inserted):
    text = (EXAMPLES / name).read_text()
    damaged = (text[:at] + inserted + text[at + cut :]).encode()
    try:
        assert (read_cluster if name.startswith("cluster") else read_intents)(damaged, "f")
    except InputError as error:
        assert str(error).startswith("f:")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (
            {"workers": [{"name": f"w{n}"} for n in range(65)]},
            "workers has 65 entries, and the limit is 64; list fewer",
        ),
        ({"workers": [{"name": "w0", "threads": [1, 2]}]}, "threads is a list; it should be"),
        ({"workers": [{"name": {"a": "b"}}]}, "a mapping is not a valid name"),
    ],
)
def test_an_error_is_a_sentence_and_never_a_python_object(spec, cause):
    with pytest.raises(InputError, match=f"^f:1: {cause}"):
        read_cluster(json.dumps({"apiVersion": "setpoint/v1", "kind": "Cluster", "spec": spec}).encode(), "f")
