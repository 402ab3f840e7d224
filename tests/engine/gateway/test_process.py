"""The gateway as a process of its own, and in front of a real worker."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys

import httpx
import openai
import psutil

from engine.messages import Output
from setpoint.processes.machine import free_port
from tests.support.batches import CHAT, COMPLETIONS, jsonl, prompts
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import eventually


@contextlib.contextmanager
def running(module, *arguments, **options):
    with subprocess.Popen([sys.executable, "-P", "-m", module, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def model_option(source, *workers):
    return json.dumps({"name": "m", "source": str(source), "workers": list(map(str, workers))})


def wait_until_healthy(url, *processes):
    def is_healthy():
        assert all(process.poll() is None for process in processes), "a process ended at start-up"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").status_code == 200

    eventually(is_healthy, within_s=600)


def test_a_port_in_use_is_one_line_and_exit_2(sockets):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        arguments = "--model", model_option("unused"), "--port", port, "--control", sockets / "g"
        with running("engine.gateway", *arguments, stderr=subprocess.PIPE, text=True) as gateway:
            (line,) = gateway.communicate()[1].splitlines()
    assert gateway.returncode == 2
    assert f"127.0.0.1:{port}: Address already in use" in line


def test_the_official_client_against_a_real_worker(sockets, smollm):
    port, requests = free_port(), sockets / "w.sock"
    worker_arguments = "--name", "w", "--role", "both", "--device", "cpu", "--threads", 1, "--requests", requests
    gateway_arguments = "--port", port, "--control", sockets / "g", "--batches", sockets / "b"
    gateway_arguments += "--access-log", sockets / "access.log"
    with (
        running("engine.worker", "--model", smollm, "--control", sockets / "c", *worker_arguments) as worker,
        running("engine.gateway", "--model", model_option(smollm, requests), *gateway_arguments) as gateway,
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

        file = client.files.create(file=("rows.jsonl", jsonl([question], CHAT)), purpose="batch")
        job = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
        job = eventually(lambda: client.batches.retrieve(job.id), lambda job: job.status == "completed")
        (choice,) = json.loads(client.files.content(job.output_file_id).text)["response"]["body"]["choices"]
        assert choice["message"]["content"] == whole.message.content

        assert not any("libtorch" in region.path for region in psutil.Process(gateway.pid).memory_maps())
        gateway.terminate()
        assert gateway.wait() == 0
        assert not (sockets / "g").exists()
    lines = [json.loads(line) for line in (sockets / "access.log").read_text().splitlines()]
    chats = [line for line in lines if line["route"].endswith(CHAT)]
    assert [line["route"].split()[0] for line in chats] == ["POST"] * 3 + ["ROW"]
    assert all(line["prefill_s"] and line["decode_s"] for line in chats)


async def test_a_job_outlasts_a_killed_gateway_and_each_row_has_one_result(sockets, smollm, tokenizer):
    port, worker, rows = free_port(), ScriptedWorker(sockets / "w.sock"), 100
    await worker.start()
    command = "engine.gateway", "--model", model_option(smollm, worker.path), "--port", port, "--control", sockets / "g"
    command += "--batches", sockets / "b"
    url = f"http://127.0.0.1:{port}"

    def echo(submit):
        worker.send(Output(submit.id, [*submit.prompt, 2], finish="stop"))

    async def reaches(wanted):
        while not wanted(found := await client.batches.retrieve(job.id)):
            await asyncio.sleep(0.05)
        return found

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        with running(*command) as gateway:
            await asyncio.to_thread(wait_until_healthy, url, gateway)
            file = await client.files.create(file=("rows.jsonl", jsonl(prompts(rows))), purpose="batch")
            job = await client.batches.create(input_file_id=file.id, endpoint=COMPLETIONS, completion_window="24h")
            for number in range(1, 41):
                echo(await worker.submitted(number))
            await reaches(lambda job: job.request_counts.completed == 40)
            for number in range(41, 51):  # these are answered as the gateway dies
                echo(await worker.submitted(number))
        (output,) = [path for path in (sockets / "b/contents").glob("file-*") if path.name != file.id]
        with output.open("ab") as torn:  # as if it had died between writing a result and committing it
            torn.write(b'{"custom_id":"row-99","response":null}\n{"custom_id":"ro')
        worker.commands.clear()
        worker.play, worker.answer = echo, []
        with running(*command) as gateway:
            await asyncio.to_thread(wait_until_healthy, url, gateway)
            job = await reaches(lambda job: job.status == "completed")
            lines = [json.loads(line) for line in (await client.files.content(job.output_file_id)).text.splitlines()]
    worker.stop()
    answers = sorted((line["custom_id"], line["response"]["body"]["choices"][0]["text"]) for line in lines)
    assert answers == sorted((f"row-{number}", f"Say {number}") for number in range(rows))
    assert (job.request_counts.completed, job.error_file_id) == (rows, None)
    assert not {f"Say {number}" for number in range(40)} & {tokenizer.decode(each.prompt) for each in worker.submits}
