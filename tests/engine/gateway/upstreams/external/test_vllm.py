"""Against a real vLLM, which $VLLM_SERVE starts as `vllm serve` would. That takes a minute or more."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from engine.gateway.model import ModelSetup
from engine.gateway.service import Gateway
from setpoint.bench.support.peers import given_peers
from tests.support.waiting import until

pytestmark = [
    pytest.mark.skipif(not os.environ.get("VLLM_SERVE"), reason="VLLM_SERVE is not set"),
    pytest.mark.timeout(900),
]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = [{"role": "user", "content": "Nothing happened that day. " * 60 + "What is the capital of Italy?"}]


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    (peer,) = given_peers(None, None, Path(os.environ["VLLM_SERVE"]), MODEL)
    with peer.running(tmp_path_factory.mktemp("vllm"), ["--long-prefill-token-threshold", "64"]):
        yield SimpleNamespace(engine="vllm", url=peer.url)


async def test_its_unshown_flags_are_measured_and_a_sliced_prompt_is_computed_once(start, vllm, brief_probe):
    rig = await start(vllm, gateway=Gateway([ModelSetup(MODEL)]))
    worker = rig.workers[0]
    await until(lambda: worker.monitor.load)
    server = (await rig.info()).server
    assert (server.by_priority, server.assumed) == (None, ("max_running", "token_budget"))  # it refuses no priority
    assert server.slices
    assert 50 <= server.chunk <= 80

    async def computed():
        gauges = await worker.server.gauges()
        return sum(gauges["queries"]), sum(gauges["queries"]) - sum(gauges["hits"])

    await rig.configure(batch={"chunk": server.slice_unit, "priority": 20})
    before = await computed()
    answer = await (await rig.post("batch", messages=STORY, temperature=0, max_tokens=8)).json()
    sent, uncached = (now - then for now, then in zip(await computed(), before, strict=True))
    assert "Rome" in answer["choices"][0]["message"]["content"]
    assert uncached == answer["usage"]["prompt_tokens"] < sent
