"""The HTTP routes of the inference port."""

import logging
import time
import traceback

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from engine.gateway.api.bodies import ChatBody, CompletionBody
from engine.gateway.api.cors import allow_origins
from engine.gateway.api.delivery import error_response, json_response
from engine.gateway.errors import ApiError
from engine.gateway.service import Gateway

log = logging.getLogger(__name__)


def application(gateway: Gateway) -> web.Application:
    started = int(time.time())

    def model_card(name: str, parent: str | None) -> dict[str, object]:
        card = {"id": name, "object": "model", "created": started, "owned_by": "setpoint"}
        return card | {"max_model_len": gateway.pool.context_tokens(name)} | ({"parent": parent} if parent else {})

    async def completions(request: web.Request) -> web.StreamResponse:
        return await gateway.complete(request, CompletionBody)

    async def chat(request: web.Request) -> web.StreamResponse:
        return await gateway.complete(request, ChatBody)

    async def models(request: web.Request) -> web.Response:
        gateway.authenticate(request)
        cards = [model_card(*each) for each in gateway.pool.catalog().parents().items()]
        return json_response({"object": "list", "data": cards if gateway.has_workers else []})

    async def model(request: web.Request) -> web.Response:
        gateway.authenticate(request)
        if not gateway.has_workers:
            raise web.HTTPNotFound
        catalog, name = gateway.pool.catalog(), request.match_info["name"]
        name = gateway.model_name if catalog.servers_of(name).embedded else name
        return json_response(model_card(name, catalog.parents().get(name)))

    async def health(_: web.Request) -> web.Response:
        missing = [worker.name for worker in gateway.embedded.workers if worker.info is None]
        out = [worker.name for worker in gateway.pool.workers if worker not in gateway.pool.ready]
        serves = gateway.pool.ready or gateway.embedded.context_tokens()  # a balancer keeps a gateway that can
        stranded = (missing or out) and not serves
        status = "draining" if gateway.draining else "waiting for workers" if stranded else "ok"
        body = {"status": status, "missing_workers": missing} | ({"external_workers_out": out} if out else {})
        return json_response(body, 200 if status == "ok" else 503)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=gateway.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(middlewares=[_openai_errors], client_max_size=gateway.body_bytes)
    app.add_routes(
        [
            web.post("/v1/completions", completions),
            web.post("/v1/chat/completions", chat),
            web.get("/v1/models", models),
            web.get("/v1/models/{name:.+}", model),
            web.get("/health", health),
            web.get("/metrics", metrics),
        ]
    )
    allow_origins(app, gateway.cors_origins)
    return app


@web.middleware
async def _openai_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error_response(error)
    except web.HTTPClientError as error:
        message = f"{error.reason}: {request.method} {request.rel_url.raw_path!a}"
        response = error_response(ApiError(error.status, "invalid", message))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except Exception as error:
        # The exception's message may quote a prompt, so only its type and place are logged.
        log.error(
            "a request failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        )
        if request.writer.output_size and request.transport:
            request.transport.abort()  # part of an answer is out, and must not pass for all of it
        return error_response(ApiError(500, "failed", "an internal error; the gateway's log has its place"))
