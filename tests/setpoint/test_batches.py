"""Batch jobs on a real `setpoint serve` with an external worker, as a client and the operator see them."""

import json
import sys
import zipfile
from datetime import UTC, datetime, timedelta

import openai
import pytest

from setpoint import ApiError, Client
from setpoint.bench.support import stand_in
from setpoint.bench.support.servers import running
from setpoint.cli.app import run
from setpoint.processes.machine import free_port
from tests.support.batches import COMPLETIONS, jsonl
from tests.support.server import TOKEN, Server, document, external_cluster
from tests.support.waiting import eventually


def hours_from_now(start, end):
    return "-".join(f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (start, end))


def test_a_job_waits_for_its_schedule_and_the_operator_sees_it_without_its_text(tmp_path, capsys, monkeypatch):
    port = free_port()
    cluster = external_cluster(f"{{name: v, engine: vllm, url: 'http://127.0.0.1:{port}', maxRunning: 8}}")
    monkeypatch.setenv("SETPOINT_TOKEN", TOKEN)
    with (
        running("the stand-in", [sys.executable, "-P", "-m", stand_in.__name__, port], tmp_path / "log", port),
        Server(tmp_path, cluster, env={"HF_HUB_OFFLINE": "1"}) as server,
        Client(server.url, TOKEN) as admin,
    ):

        def cli(*words):
            assert run([*words, f"--state={server.state}", *[f"--url={server.url}"] * (words[0] != "backup")]) == 0
            return capsys.readouterr().out

        admin.apply(document("nightly", f"{{priority: low, when: '{hours_from_now(2, 3)}', otherwise: hold}}"))
        assert admin.intent("nightly").otherwise == "hold"
        client = openai.OpenAI(base_url=f"{server.inference_url}/v1", api_key=admin.create_key("a", "nightly").secret)
        rows = jsonl([{"prompt": "Confidential", "max_tokens": 2}] * 20)
        asked = {"input_file_id": client.files.create(file=rows, purpose="batch").id, "endpoint": COMPLETIONS}
        kept, doomed = (client.batches.create(**asked, completion_window=window) for window in ("24h", "1h"))

        late, in_time = eventually(admin.batches, lambda jobs: [job.total for job in jobs if job.waiting] == [20, 20])
        assert (late.late, in_time.late, in_time.completed) == (True, False, 0) and doomed.id.startswith(late.id)
        assert any(f"job {late.id} will miss its window" in note for note in admin.status().notes)
        assert "nightly is outside its schedule" in cli("batch", "list")
        assert json.loads(cli("batch", "cancel", late.id, "--json"))["status"] == "cancelling"
        assert (admin.audit()[-1].action, admin.audit()[-1].subject) == ("batch.cancel", late.id)

        admin.apply(document("nightly", f"{{priority: low, when: '{hours_from_now(-1, 3)}', otherwise: hold}}"))
        kept = eventually(lambda: client.batches.retrieve(kept.id), lambda job: job.status == "completed")
        lines = map(json.loads, client.files.content(kept.output_file_id).text.splitlines())
        assert [line["response"]["body"]["choices"][0]["text"] for line in lines] == [" 0 1"] * 20
        assert client.batches.retrieve(doomed.id).errors.data[0].code == "cancelled_by_operator"
        eventually(lambda: [each.requests for each in admin.usage().classes if each.traffic_class == "nightly"] == [20])
        with pytest.raises(ApiError, match="ended as completed"):
            admin.cancel_batch(kept.id)

        cli("backup", str(tmp_path / "backup.zip"))
        with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
            copied = b"".join(map(backup.read, backup.namelist())).decode(errors="replace")
        seen = copied + server.logs() + cli("batch", "list", "--json")
        assert not any(secret in seen for secret in ("Confidential", kept.id, kept.input_file_id))
        client.close()
