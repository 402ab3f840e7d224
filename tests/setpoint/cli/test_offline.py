import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from rich.text import Text

import setpoint.bench
from setpoint.cli.app import COMMANDS
from setpoint.terminal.output import say, table

CHAT = {
    "name": "chat",
    "class": "chat",
    "priority": "normal",
    "match": None,
    "when": None,
    "objectives": [{"metric": "ttft", "stat": "p95", "op": "<=", "value": 0.8}],
}


@pytest.fixture
def trace(tmp_path):
    rows = [{"timestamp": 0, "input_length": 1024, "output_length": 9, "hash_ids": ids} for ids in [[1, 2], [3, 4]] * 2]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "trace.jsonl"


def test_validate_reads_files_folders_and_standard_input(cli, write):
    text = write("chat.yaml", "chat").read_text()
    assert cli("validate", "-f", "-", "--json", stdin=text).json == {"intents": [CHAT]}
    write("more/b.yml", "b"), write("more/a.yaml", "a"), write("more/.hidden.yaml", "c")
    (write("more/team/d.yaml", "d").parent / "up").symlink_to("..")
    Path("more/setpoint.schema.json").write_text(cli("schema").out)
    ran = cli("validate", "-f", "chat.yaml", "-f", "more", "--json")
    assert [intent["name"] for intent in ran.json["intents"]] == ["chat", "a", "b", "d"]
    Path("more/lost.yaml").symlink_to("nowhere")
    assert "more/lost.yaml: No such file" in cli("validate", "-f", "more").err


def test_validate_names_the_bad_file_and_sees_contradictions_between_files(cli, write):
    write("all/a.yaml", "a"), write("all/b.yaml", "b", "{objectives: [ttft p95 <= 1500]}")
    ran = cli("validate", "-f", "all")
    assert (ran.status, ran.out) == (2, "") and "all/b.yaml:4:" in ran.err and "no unit" in ran.err
    write("all/b.yaml", "a")
    assert "used twice" in cli("validate", "-f", "all").err


def test_validate_checks_a_cluster_and_its_pins(cli):
    cluster = "apiVersion: setpoint/v1\nkind: Cluster\nspec:\n  pin: {weights: int8}\n"
    assert cli("validate", "-f", "-", stdin=cluster)[:2] == (0, "<stdin> is a valid cluster.\n")
    assert cli("validate", "-f", "-", stdin=cluster.replace("int8", "int3")).status == 2


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("validate", 2, "name a file"),
        ("validate -f missing.yaml", 2, "missing.yaml: No such file"),
        ("validate -f .", 2, "holds no .yaml"),
        ("validate --bogus", 2, "No such option"),
        ("statsu", 2, "Did you mean 'status'"),
        ("status", 1, "cannot reach http://127.0.0.1"),
        ("status --url http://[", 2, "is not the URL of a server"),
        ("status --url ftp://127.0.0.1", 2, "is not the URL of a server"),
        ("apply", 2, "either a sentence or -f"),
        ("apply chat.yaml", 2, "setpoint apply -f chat.yaml"),
        ("wait chat --timeout 5", 2, "has no unit"),
        ("wait chat --for happy", 2, "--for"),
        ("explain seven", 2, "is not a plan"),
        ("translate --each .", 2, "is a folder"),
        ("translate --each trace.jsonl", 2, "trace.jsonl:2: not valid JSON"),
        ("capacity missing.csv", 2, "missing.csv: No such file"),
        ("capacity trace.jsonl --blocks 1,000", 2, "--blocks"),
        ("capacity trace.jsonl --target 140%", 2, "more than 100%"),
        ("replay trace.jsonl --speed nan", 2, "--speed"),
        ("replay trace.jsonl", 1, "cannot reach"),
        ("bench nothing", 2, "no benchmark"),
    ],
)
def test_an_error_is_one_line_and_also_one_json_document(cli, trace, args, status, words):
    ran = cli(*args.split(), "--json")
    assert ran.status == status
    assert words in ran.json["error"] and ran.err == f"error: {ran.json['error']}\n"


def test_a_table_looks_the_same_whether_or_not_a_cell_has_to_wrap(capsys):
    rows = [("中文", Text("1", justify=justify), "a") for justify in (None, "right")]
    say(table(("name", "count", "why"), rows[:1]), table(("name", "count", "why"), [*rows, ("b", "2", "c\nd")]))
    heading, plain = "NAME  COUNT  WHY", "中文  1      a"
    assert capsys.readouterr().out.splitlines()[:5] == [heading, plain, heading, plain, "中文      1  a"]


def test_a_users_text_is_never_markup_or_an_escape(cli, write):
    write("a.yaml", "a", '{text: "[/bold] :smile: quick"}')
    assert "[/bold] :smile: quick" in cli("validate", "-f", "a.yaml").out
    assert cli("validate", "-f", "\x1b[2J[/b]").err.startswith("error: \\x1b[2J[/b]: No such file")


def test_every_command_has_help_with_an_example_and_a_place_in_the_manual(cli):
    manual = (Path(__file__).parents[3] / "docs/reference/cli.md").read_text()
    for name in COMMANDS.keys() - {"bench"}:
        assert f"setpoint {name}" in cli(name, "--help").out.partition("Examples:")[2]
        assert f"| `{name}" in manual


def test_the_console_is_refused_without_a_terminal(cli):
    ran = cli("tui")
    assert ran.status == 2 and "needs a terminal" in ran.err


def test_capacity_gives_the_curve_and_the_working_set(cli, trace):
    found = cli("capacity", trace, "--blocks", "2,3,100", "--target", "30%", "--json").json
    assert [(point["blocks"], point["hit_rate"]) for point in found["curve"]] == [(2, 0), (3, 0.25), (100, 0.5)]
    assert found["working_set"] == {"hit_rate": 0.3, "blocks": 4}
    ran = cli("capacity", trace, "--target", "60%")
    assert ran.status == 1 and "the most is 50.0%" in ran.err
    assert "█" in ran.out and "prefix caching comes first" in ran.out


def test_capacity_names_the_flag_that_settles_a_doubt_and_takes_it(cli, tmp_path):
    rows = [{"timestamp": at, "input_length": 20, "output_length": 1, "hash_ids": [1, 2]} for at in (0, 2.5)]
    (tmp_path / "a.jsonl").write_text(json.dumps(rows))
    assert "--time-unit" in cli("capacity", "a.jsonl").err
    assert "--block-size" in cli("capacity", "a.jsonl", "--time-unit", "s").err
    found = cli("capacity", "a.jsonl", "--time-unit", "s", "--block-size", "16", "--json").json
    assert (found["geometry"]["duration_s"], found["block_tokens"]) == (2.5, 16)


def test_a_trace_without_prefixes_gives_its_shape_and_no_hit_rates(cli, tmp_path):
    (tmp_path / "a.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,374,44\n")
    shape, asked = cli("capacity", "a.csv"), cli("capacity", "a.csv", "--blocks", "10")
    assert shape.status == 0 and "p50 374" in shape.out and "can't give hit rates" in shape.out
    assert asked.status == 2 and "can't give hit rates" in asked.err


def test_bench_imports_only_the_benchmark_that_runs(cli, tmp_path, monkeypatch):
    (tmp_path / "my_sum.py").write_text('"""Adds."""\ndef main(a: int = 0) -> int:\n    print(a + 1)\n    return 1\n')
    (tmp_path / "broken.py").write_text('"""Breaks."""\nraise SystemError\ndef main(): ...\n')
    (tmp_path / "helper.py").write_text("")
    monkeypatch.setattr(setpoint.bench, "__path__", [str(tmp_path)])
    assert cli("bench", "--json").json == {"benchmarks": {"broken": "Breaks.", "my-sum": "Adds."}}
    assert cli("bench", "my-sum", "--a", "2")[:2] == (1, "3\n")


def test_every_listed_benchmark_loads(cli):
    names = cli("bench", "--json").json["benchmarks"]
    assert {"kv", "start"} <= names.keys() and "support" not in names
    for name in names:
        assert f"Usage: setpoint bench {name} " in cli("bench", name, "--help").out


def test_doctor_says_what_is_missing_and_how_to_mend_it(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
    (tmp_path / "file").touch()
    ran = cli("doctor", "--state", "file/state", "--json")
    checks = {check["name"]: check for check in ran.json["checks"]}
    assert ran.status == 1
    assert [checks[name]["state"] for name in ("C compiler", "state folder", "server")] == [
        "limited",
        "broken",
        "limited",
    ]
    assert all(check["mend"] for check in checks.values() if check["state"] != "ok")


def test_validate_and_status_import_nothing_heavy(cli, write):
    write("chat.yaml", "chat")
    code = "import sys; from setpoint.cli.app import run; print(run(['validate', '-f', 'chat.yaml']), run(['status']))"
    ran = subprocess.run([sys.executable, "-P", "-c", f"{code}; print(*sys.modules)"], capture_output=True, text=True)
    statuses, modules = ran.stdout.splitlines()[-2:]
    assert statuses == "0 1"
    assert not set(modules.split()) & {"torch", "pyroute2", "langgraph", "numpy", "textual", "fastapi", "aiohttp"}


def test_a_closed_pipe_ends_a_command_quietly(cli, write):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-P", "-m", "setpoint", "validate", "-f", write("chat.yaml", "chat"), "--json"]
    ran = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (ran.returncode, ran.stderr) == (1, b"")


def test_the_benchmark_of_start_up_times_both_commands(cli):
    found = cli("bench", "start", "--runs", 1, "--json").json["commands"]
    assert list(found) == ["python alone", "validate", "status"] and all(each["median_s"] for each in found.values())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('```json\n["a"]\n```', ':1: not valid JSON at "```json"'),
        ('[\n// mine\n"a"]', ':2: not valid JSON at "// mine"'),
        ('["a",\n]', "no comma after the last text"),
        ("", "the JSON list is missing"),
    ],
)
def test_a_list_of_texts_that_is_not_json_is_refused_with_what_is_in_the_way(cli, text, said):
    refused = cli("translate", "--each", "-", stdin=text)
    assert refused.status == 2 and said in " ".join(refused.err.split())
