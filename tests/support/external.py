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


def text(piece, finish=None, **more):
    choice = {"index": 0, "text": piece, "finish_reason": finish}
    return event({"id": "c1", "object": "text_completion", "choices": [choice], **more})


def delta(finish=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish}
    return event({"id": "c1", "created": 1, "model": "served", "object": "chat.completion.chunk", "choices": [choice]})


def events_of(stream):
    return [json.loads(each.removeprefix(b"data: ")) for each in stream.removesuffix(DONE).split(b"\n\n") if each]


DONE = b"data: [DONE]\n\n"
BREAK = object()  # in a script: the connection is cut


class StandIn:
    """`script` replaces its answer: a Response, or bytes to stream, events to wait for, and BREAK."""

    def __init__(self, engine="vllm", key=None, slots=4, metrics=False, **server_info):
        self.engine, self.key, self.slots, self.server_info = engine, key, slots, server_info
        self.script, self.healthy, self.metrics, self.refuses_priority = None, True, metrics, False
        self.models, self.adapters = ["served"], ["adapter"]
        self.weight_version = "default"
        self.together, self.scrapes = 1, 0  # tokens in an event; requests for its metrics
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
        app = web.Application(client_max_size=2**30)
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
        self.scrapes += request.path == "/metrics"
        if request.path == "/metrics" and self.metrics:
            return web.Response(text=METRICS[self.engine])
        cards = [{"id": name, "max_model_len": 4096, "parent": None} for name in self.models]
        pages = {"/v1/models": {"data": cards + [{"id": name, "parent": self.models[0]} for name in self.adapters]}}
        if self.engine == "sglang":
            pages["/server_info"] = {
                "enable_priority_scheduling": False,
                "chunked_prefill_size": 4096,
            } | self.server_info
            pages["/model_info"] = {"weight_version": self.weight_version}
        if self.engine == "llama.cpp":
            pages["/props"] = {"total_slots": self.slots, "default_generation_settings": {"n_ctx": 4096}}
        return web.json_response(pages[request.path]) if request.path in pages else web.Response(status=404)

    async def _complete(self, request):
        if not self._admits(request):
            return web.json_response({"error": "Unauthorized"}, status=401)
        body = await request.json()
        self.bodies.append(body)
        self.headers.append(request.headers)
        if refusal := self._refusal(request.path, body):
            return web.json_response({"error": {"message": refusal[1]}}, status=refusal[0])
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

    def _refusal(self, path, body):
        """vLLM 0.32 takes a priority under any policy; `refuses_priority` is for a server that does not."""
        if self.engine == "vllm" and body["model"] not in self.models + self.adapters:
            return 404, "The model does not exist"
        if self.engine == "sglang" and body["model"].partition(":")[2] not in ("", *self.adapters):
            return 400, "No such adapter is loaded"
        if self.engine == "sglang" and "chat" in path and body.get("stream") and body.get("return_token_ids"):
            return 400, "return_token_ids needs a whole answer"
        if self.engine == "vllm" and body.get("stream_options") and not body.get("stream"):
            return 400, "Stream options need a stream"
        return (400, "No priorities") if self.refuses_priority and body.get("priority") else None

    def _answer(self, body):
        prompt, count = body.get("prompt", ""), body.get("max_tokens", 3)
        options, words = body.get("stream_options") or {}, [f" {n}" for n in range(count)]

        def usage(made):
            return {
                "prompt_tokens": len(prompt.split() if isinstance(prompt, str) else prompt),
                "completion_tokens": made,
            }

        if not body.get("stream"):
            choice = {"index": 0, "text": "".join(words), "finish_reason": "length", "logprobs": None}
            whole = {"id": "c1", "object": "text_completion", "choices": [choice], "usage": usage(count)}
            if self.engine == "sglang":
                whole["metadata"] = {"weight_version": self.weight_version}
            return web.json_response(whole | {"service_tier": None})
        running, events = options.get("continuous_usage_stats") and self.engine != "llama.cpp", []
        for at in range(0, count, self.together):
            made = min(at + self.together, count)
            more = {"usage": usage(made)} if running else {"usage": None} if self.engine == "sglang" else {}
            events.append(text("".join(words[at:made]), "length" if made == count else None, **more))
        counts = [event({"choices": [], "usage": usage(count)})] if options.get("include_usage") else []
        return [*events, *counts, DONE]
