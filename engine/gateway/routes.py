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
    app = web.Application(client_max_size=gateway.models.max_body_bytes)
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
    arrived_at, channel = gateway.arrivals.of(request), HttpChannel(request, gateway.models.max_body_bytes)
    context, principal = middleware.current_request.get(), gateway.authenticate(request)
    context.exchange = Exchange(context.id, request.path, request.headers, principal, arrived_at, channel)
    try:
        await gateway.serve(context.exchange)
    except ConnectionError:
        return web.Response(status=CLIENT_LEFT)
    return channel.response


async def _tokenize(gateway: Gateway, request: web.Request) -> web.Response:
    principal = gateway.authenticate(request)
    async with gateway.body_of(request) as data:
        path, body = as_request(read_body(data, dict))
        tokens = await gateway.tokenize(path, body, principal)
    model = await gateway.models.resolve(body.get("model"), principal)
    context_tokens = model.pool.context_tokens(str(body.get("model") or ""))
    return json_response({"count": len(tokens), "max_model_len": context_tokens, "tokens": tokens})


async def _list_models(gateway: Gateway, request: web.Request) -> web.Response:
    principal = gateway.authenticate(request)
    catalogs = {model: model.pool.catalog() for model in gateway.models.open_to(principal) if model.has_workers}
    cards = [
        _model_card(model, name, parent)
        for model, catalog in catalogs.items()
        for name, parent in catalog.parents().items()
        if not (principal and principal.models) or catalog.is_own(name)
    ]
    return json_response({"object": "list", "data": cards})


async def _get_model(gateway: Gateway, request: web.Request) -> web.Response:
    name = request.match_info["name"]
    model = await gateway.models.resolve(name, gateway.authenticate(request))
    if not model.has_workers:
        raise web.HTTPNotFound
    catalog = model.pool.catalog()
    if name not in model.aliases and catalog.servers_of(name).embedded:
        name = model.name
    return json_response(_model_card(model, name, catalog.parents().get(name)))


def _model_card(model: ServedModel, name: str, parent: str | None) -> dict[str, object]:
    card = {"id": name, "object": "model", "created": model.created, "owned_by": "setpoint"}
    return card | {"max_model_len": model.pool.context_tokens(name)} | ({"parent": parent} if parent else {})


async def _health(gateway: Gateway, _: web.Request) -> web.Response:
    """It is 200 while any worker can serve, so that a load balancer keeps such a gateway."""
    models = gateway.models
    missing = [worker.name for model in models for worker in model.embedded.workers if worker.info is None]
    out = [worker.name for model in models for worker in model.pool.workers if worker not in model.pool.ready]
    if gateway.draining:
        status = "draining"
    elif (missing or out) and not any(model.pool.ready or model.embedded.context_tokens() for model in models):
        status = "waiting for workers"
    elif not gateway.config.has_knobs:
        status = "waiting for the control plane"
    else:
        status = "ok"
    body = {"status": status, "missing_workers": missing} | ({"external_workers_out": out} if out else {})
    return json_response(body, 200 if status == "ok" else 503)


async def _metrics(gateway: Gateway, _: web.Request) -> web.Response:
    return web.Response(body=gateway.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})
