from intent.cluster.schema import Cluster
from setpoint.processes.cleanup import sweep
from setpoint.processes.factory import GatewayListener, ProcessFactory


def test_an_external_workers_key_is_among_the_secrets_that_decide_an_adoption(tmp_path, monkeypatch):
    worker = {"name": "old", "engine": "vllm", "url": "http://127.0.0.1:1", "apiKeyEnv": "OLD_KEY"}
    monkeypatch.setenv("OLD_KEY", "rotated")
    factory = ProcessFactory(Cluster.model_validate({"workers": [worker]}), tmp_path)
    gateway = factory.gateway(GatewayListener("127.0.0.1", 0, None, None), "planner")
    sweep(tmp_path)
    assert gateway.env["OLD_KEY"] == "rotated" and "rotated" not in " ".join(gateway.argv)
