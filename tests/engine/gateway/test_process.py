"""The gateway as a process of its own, and in front of a real worker."""

import contextlib
import json
import socket
import subprocess
import sys

import httpx
import openai
import psutil

from setpoint.processes.machine import free_port
from tests.support.waiting import eventually


@contextlib.contextmanager
def running(module, *arguments, **options):
    with subprocess.Popen([sys.executable, "-P", "-m", module, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_healthy(url, *processes):
    def is_healthy():
        assert all(process.poll() is None for process in processes), "a process ended at start-up"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").status_code == 200

    eventually(is_healthy, within_s=600)


def test_a_port_in_use_is_one_line_and_exit_2(sockets):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        arguments = "--model", "unused", "--port", port, "--control", sockets / "g"
        with running("engine.gateway", *arguments, stderr=subprocess.PIPE, text=True) as gateway:
            (line,) = gateway.communicate()[1].splitlines()
    assert gateway.returncode == 2
    assert f"127.0.0.1:{port}: Address already in use" in line


def test_the_official_client_against_a_real_worker(sockets, smollm):
    port, requests = free_port(), sockets / "w.sock"
    worker_arguments = "--name", "w", "--role", "both", "--device", "cpu", "--threads", 1, "--requests", requests
    gateway_arguments = "--port", port, "--control", sockets / "g", "--worker", requests
    with (
        running("engine.worker", "--model", smollm, "--control", sockets / "c", *worker_arguments) as worker,
        running("engine.gateway", "--model", smollm, *gateway_arguments) as gateway,
        openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0) as client,
    ):
        wait_until_healthy(f"http://127.0.0.1:{port}", worker, gateway)
        question = {"model": "m", "messages": [{"role": "user", "content": "What is the capital of France?"}]}
        question |= {"temperature": 0, "max_tokens": 8}
        whole = client.chat.completions.create(**question, logprobs=True, top_logprobs=2).choices[0]
        assert "Paris" in whole.message.content
        assert all(token.token == token.top_logprobs[0].token for token in whole.logprobs.content)

        *chunks, last = client.chat.completions.create(**question, stream=True, stream_options={"include_usage": True})
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.message.content
        assert last.usage.prompt_tokens_details.cached_tokens >= 16

        parameters = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
        function = {"name": "answer", "parameters": parameters | {"additionalProperties": False}}
        forced = {"tools": [{"type": "function", "function": function}], "tool_choice": "required", "max_tokens": 64}
        (call,) = client.chat.completions.create(**question | forced).choices[0].message.tool_calls
        assert json.loads(call.function.arguments) in ({"city": "Paris"}, {"city": "Rome"})

        assert not any("libtorch" in region.path for region in psutil.Process(gateway.pid).memory_maps())
        gateway.terminate()
        assert gateway.wait() == 0
        assert not (sockets / "g").exists()
