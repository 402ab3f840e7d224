"""The manual's commands and programs, run as a reader would run them, against a real server with a real model."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
import typer

from setpoint import Client
from setpoint.cli import app
from setpoint.cli.commands import bench
from tests.support.manual import PAGES, ROOT, blocks, name_of
from tests.support.server import TOKEN, Server, document

# A small cache keeps the context short, and with it an answer that names no max_tokens.
CLUSTER = """apiVersion: setpoint/v1
kind: Cluster
spec: {workers: [{name: w0, device: cpu, threads: 1, deviceTier: 16MiB}], planner: {mode: frozen}}
"""
RUN = [
    "README.md",
    "docs/reference/rest-api.md",
    "docs/how-to/write-intents.md",
    "docs/how-to/send-requests.md",
    "docs/how-to/size-the-kv-cache.md",
    "docs/how-to/back-up-and-upgrade.md",
    "docs/how-to/mend-a-violation.md",  # late, since it resumes the planner
    "docs/how-to/secure-a-server.md",  # last, since keys shut the port
]
NOT_RUN = re.compile(r"setpoint (serve|demo|tui|bench|down)\b")  # each has tests of its own
REFUSED = {"setpoint rollback": "the planner has made no plan"}


def shell_lines(page):
    script = "".join(blocks(page, "sh")) + "".join(re.findall(r"(?m)^\$ (.*\n)", "".join(blocks(page, "console"))))
    return [re.sub(r"\s+#.*", "", line) for line in script.replace("\\\n", "").splitlines()]


def commands(line):
    """The words after each `setpoint`."""
    return [shlex.split(each) for each in re.findall(r"(?:^|[ /])setpoint +([a-z](?:\"[^\"]*\"|[^|&>;\"])*)", line)]


def parse(words):
    """Raises for a command or an option that does not exist, and runs nothing."""
    if words[0] == "bench" and words[1:]:
        command, words = typer.main.get_command(bench.load(words[1])), words[2:]
    else:
        command = typer.main.get_command(app.create_app(words[0]))
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    _, extra, _ = command.make_parser(command.context_class(command)).parse_args(words)
    assert not extra


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_command_that_a_page_shows_exists_with_its_options(page):
    for line in shell_lines(page):
        for words in commands(line) if not line.startswith(("useradd", "sudo")) else ():
            parse(words)


def test_every_example_in_the_help_exists_with_its_options():
    examples = [each.epilog for each in typer.main.get_command(app.create_app("")).commands.values()]
    shown = [words for text in examples for line in text.splitlines() for words in commands(line)]
    assert {words[0] for words in shown} >= app.COMMANDS.keys() - {"bench"}
    for words in shown:
        parse(words)
    with pytest.raises(typer.TyperException):
        parse(["status", "--no-such-option"])


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Starts a program in a folder with the files that the pages name. Its ports stand for the default ones."""
    folder = tmp_path_factory.mktemp("reader")
    for name in ("bin", "intents"):
        (folder / name).mkdir()
    (folder / "bin/setpoint").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m setpoint "$@"\n')
    (folder / "bin/setpoint").chmod(0o700)
    (folder / "chat.yaml").write_text(blocks(ROOT / "README.md", "yaml")[0])
    (folder / "meant.yaml").write_text(document("chat", "{objectives: [ttft <= 200ms]}"))
    rows = ({"timestamp": at, "input_length": 900, "output_length": 2, "hash_ids": [1, 2]} for at in (0, 100, 200))
    (folder / "conversation_trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with Server(folder, CLUSTER) as server:
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment |= {"SETPOINT_URL": server.url, "SETPOINT_TOKEN": TOKEN, "SETPOINT_STATE": str(server.state)}
        environment |= {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}

        def start(program, text, **options):
            ports = {"8700": server.port, "8000": server.inference_port}
            text = re.sub(r"(?:localhost|127\.0\.0\.1):(\d+)", lambda found: f"127.0.0.1:{ports[found[1]]}", text)
            assert set(re.findall(r"https?://([^:/]+)", text)) <= {"127.0.0.1"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return subprocess.Popen([*program, text], cwd=folder, env=environment, **pipes, **options)

        start.server = server
        yield start


@pytest.mark.parametrize("name", RUN)
def test_a_pages_examples_run(reader, name):
    page = ROOT / name
    lines = [line for line in shell_lines(page) if re.match("setpoint|curl|for ", line) and not NOT_RUN.match(line)]
    assert lines or blocks(page, "python")
    for line in lines:
        if line == lines[0] or line.startswith("setpoint get"):  # an intent that is met without traffic, for `wait`
            with Client(reader.server.url, TOKEN) as client:
                client.apply(document("chat", "{priority: high}"), prune=True)
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", buffering=0) as typed, open(terminal) as stdin:
            typed.write(b"y\n")
            process = reader(["sh", "-ec"], line.replace("curl ", "curl --fail "), stdin=stdin)
            errors = process.communicate()[1]
        assert process.returncode == 0 or REFUSED.get(line, "\0") in errors, f"{line}\n{errors}"
    for program in blocks(page, "python"):
        with reader([sys.executable, "-P", "-c"], f"token = {TOKEN!r}\n{program}") as process:
            printed = process.stdout.readline()
            process.kill()  # one follows events for ever
            assert printed, process.communicate()[1]
