"""A stand-in for vLLM, SGLang or llama.cpp, with each one's routes, fields and metric names. It has no model."""

import asyncio
import json
import socket

from aiohttp import web

METRICS = {
    "vllm": """# HELP vllm:num_requests_running Requests in the batch.
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 2.0
vllm:num_requests_waiting{engine="0",model_name="m"} 7.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 7.0
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:prefix_cache_queries_total{engine="0",model_name="m"} 1000.0
vllm:prefix_cache_hits_total{engine="0",model_name="m"} 400.0
""",
    "sglang": """sglang:num_running_reqs{model_name="m",priority="",tp_rank="0"} 5.0
sglang:num_running_reqs{model_name="m",priority="20",tp_rank="0"} 5.0
sglang:num_queue_reqs{model_name="m",priority="",tp_rank="0"} 7.0
sglang:token_usage{model_name="m",priority="",tp_rank="0"} 0.25
sglang:cache_hit_rate{model_name="m",priority="",tp_rank="0"} 0.4
""",
    "llama.cpp": "llamacpp:requests_processing 5\nllamacpp:requests_deferred 7\n",
}


def event(data):
    return b"data: %b\n\n" % json.dumps(data).encode()


def text(piece, finish=None):
    return event(
        {"id": "c1", "object": "text_completion", "choices": [{"index": 0, "text": piece, "finish_reason": finish}]}
    )


DONE = b"data: [DONE]\n\n"
BREAK = object()  # in a script: the connection is cut


class StandIn:
    """`script` replaces its answer: a Response, or bytes to stream, events to wait for, and BREAK."""

    def __init__(self, engine="vllm", key=None, slots=4, metrics=False, **server_info):
        self.engine, self.key, self.slots, self.server_info = engine, key, slots, server_info
        self.script, self.healthy, self.metrics, self.refuses_priority = None, True, metrics, False
        self.models = ["served", "adapter"]
        self.bodies, self.headers, self.open, self.hang_ups = [], [], 0, 0
        self._holder = self._bound(0)  # so that nobody else takes the port while it is down
        self.port = self._holder.getsockname()[1]
        self.url, self._runner = f"http://127.0.0.1:{self.port}", None

    @staticmethod
    def _bound(port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    async def start(self):
        app = web.Application()
        app.add_routes([web.post("/v1/{route:.*}", self._complete), web.get("/{route:.*}", self._describe)])
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._bound(self.port)).start()
        return self

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def close(self):
        await self.stop()
        self._holder.close()

    def _admits(self, request):
        return not self.key or request.headers.get("Authorization") == f"Bearer {self.key}"

    async def _describe(self, request):
        if request.path == "/health":
            return web.Response(status=200 if self.healthy else 503)
        if not self._admits(request):
            return web.json_response({"error": "Unauthorized"}, status=401)
        if request.path == "/metrics" and self.metrics:
            return web.Response(text=METRICS[self.engine])
        pages = {"/v1/models": {"data": [{"id": name, "max_model_len": 4096} for name in self.models]}}
        if self.engine == "sglang":
            pages["/server_info"] = {
                "enable_priority_scheduling": False,
                "chunked_prefill_size": 4096,
            } | self.server_info
        if self.engine == "llama.cpp":
            pages["/props"] = {"total_slots": self.slots, "default_generation_settings": {"n_ctx": 4096}}
        return web.json_response(pages[request.path]) if request.path in pages else web.Response(status=404)

    async def _complete(self, request):
        if not self._admits(request):
            return web.json_response({"error": "Unauthorized"}, status=401)
        body = await request.json()
        self.bodies.append(body)
        self.headers.append(request.headers)
        if body["model"] not in self.models or (self.refuses_priority and body.get("priority")):
            return web.json_response({"error": {"message": "no"}}, status=400)
        script = self.script(body) if callable(self.script) else self.script or self._answer(body)
        if isinstance(script, web.Response):
            return script
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        self.open += 1
        try:
            for part in script:
                if part is BREAK:
                    request.transport.close()
                    break
                await (response.write(part) if isinstance(part, bytes) else part.wait())
        except asyncio.CancelledError:
            self.hang_ups += 1
            raise
        finally:
            self.open -= 1
        return response

    def _answer(self, body):
        prompt, count = body.get("prompt", ""), body.get("max_tokens", 3)
        usage = {
            "prompt_tokens": len(prompt.split() if isinstance(prompt, str) else prompt),
            "completion_tokens": count,
        }
        counts = [event({"choices": [], "usage": usage})] if body.get("stream_options") else []
        return [*(text(f" {n}", "length" if n == count - 1 else None) for n in range(count)), *counts, DONE]
