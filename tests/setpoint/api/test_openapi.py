"""Generated requests, valid and not, against a real server of its own: they make keys and change intents."""

import subprocess
import sys

from tests.support.server import TOKEN, Server, document

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error_and_no_answer_that_differs_from_the_schema(tmp_path):
    (tmp_path / "no-models").mkdir()
    rules_alone = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-models")}
    with Server(tmp_path, env=rules_alone) as server:
        server.http.post("/api/v1/intents", content=document("chat") + "---\n" + document("batch")).raise_for_status()
        options = {
            "header": f"Authorization: Bearer {TOKEN}",
            "checks": CHECKS,
            "phases": "examples,fuzzing",
            "max-examples": 10,
            "seed": 1,
            "exclude-operation-id": "stream_events",  # it never ends
            "request-timeout": 120,
            "suppress-health-check": "all",
            "generation-database": "none",
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [f"--{name}={value}" for name, value in options.items()]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0 and "generated" in ran.stdout and "Traceback" not in ran.stderr, (
            ran.stdout + ran.stderr
        )
        assert " error: " not in server.logs()
