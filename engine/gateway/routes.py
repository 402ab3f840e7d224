"""The HTTP routes of the inference port."""

from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from engine.gateway import middleware
from engine.gateway.api.bodies import read_body
from engine.gateway.api.channel import HttpChannel
from engine.gateway.api.cors import allow_origins
from engine.gateway.api.http import json_response
from engine.gateway.api.tokenize import as_request
from engine.gateway.exchange import CLIENT_LEFT, Exchange
from engine.gateway.model import ServedModel
from engine.gateway.service import Gateway


def application(gateway: Gateway) -> web.Application:
    app = web.Application(client_max_size=gateway.model.max_body_bytes)
    middleware.install(app, gateway.access_log)
    app.add_routes(
        [
            *(web.post(path, partial(_serve, gateway)) for path in gateway.paths),
            *gateway.dialects.routes(),
            web.post("/tokenize", partial(_tokenize, gateway)),
            web.get("/v1/models", partial(_list_models, gateway)),
            web.get("/v1/models/{name:.+}", partial(_get_model, gateway)),
            web.get("/health", partial(_health, gateway)),
            web.get("/metrics", partial(_metrics, gateway)),
        ]
    )
    allow_origins(app, gateway.cors_origins)
    return app


async def _serve(gateway: Gateway, request: web.Request) -> web.StreamResponse:
    arrived_at, channel = gateway.arrivals.of(request), HttpChannel(request)
    context, principal = middleware.current_request.get(), gateway.authenticate(request)
    context.exchange = Exchange(context.id, request.path, request.headers, principal, arrived_at, channel)
    try:
        await gateway.serve(context.exchange)
    except ConnectionError:
        return web.Response(status=CLIENT_LEFT)
    return channel.response


async def _tokenize(gateway: Gateway, request: web.Request) -> web.Response:
    async with gateway.body_of(request) as data:
        path, body = as_request(read_body(data, dict))
        tokens = await gateway.tokenize(path, body)
    context_tokens = gateway.model.pool.context_tokens(str(body.get("model") or ""))
    return json_response({"count": len(tokens), "max_model_len": context_tokens, "tokens": tokens})


async def _list_models(gateway: Gateway, request: web.Request) -> web.Response:
    gateway.authenticate(request)
    model = gateway.model
    cards = [_model_card(model, name, parent) for name, parent in model.pool.catalog().parents().items()]
    return json_response({"object": "list", "data": cards if model.has_workers else []})


async def _get_model(gateway: Gateway, request: web.Request) -> web.Response:
    gateway.authenticate(request)
    model = gateway.model
    if not model.has_workers:
        raise web.HTTPNotFound
    catalog, name = model.pool.catalog(), request.match_info["name"]
    if catalog.servers_of(name).embedded:
        name = model.name
    return json_response(_model_card(model, name, catalog.parents().get(name)))


def _model_card(model: ServedModel, name: str, parent: str | None) -> dict[str, object]:
    card = {"id": name, "object": "model", "created": model.created, "owned_by": "setpoint"}
    return card | {"max_model_len": model.pool.context_tokens(name)} | ({"parent": parent} if parent else {})


async def _health(gateway: Gateway, _: web.Request) -> web.Response:
    """It is 200 while any worker can serve, so that a load balancer keeps such a gateway."""
    embedded, pool = gateway.model.embedded, gateway.model.pool
    missing = [worker.name for worker in embedded.workers if worker.info is None]
    out = [worker.name for worker in pool.workers if worker not in pool.ready]
    if gateway.draining:
        status = "draining"
    elif (missing or out) and not (pool.ready or embedded.context_tokens()):
        status = "waiting for workers"
    elif not gateway.config.has_knobs:
        status = "waiting for the control plane"
    else:
        status = "ok"
    body = {"status": status, "missing_workers": missing} | ({"external_workers_out": out} if out else {})
    return json_response(body, 200 if status == "ok" else 503)


async def _metrics(gateway: Gateway, _: web.Request) -> web.Response:
    return web.Response(body=gateway.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})
