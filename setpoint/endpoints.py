"""From what a cluster file says of an OpenAI-compatible endpoint to what a call to it needs."""

import httpx

from intent.cluster import PlannerSpec
from intent.translate.endpoint import Endpoint
from setpoint.connection import is_loopback
from setpoint.secrets import from_environment


def api_root(endpoint: str) -> str:
    """A bare host gets OpenAI's `/v1`."""
    url = endpoint.rstrip("/").removesuffix("/chat/completions")
    return url if httpx.URL(url).path.strip("/") else f"{url}/v1"


def api_key(spec: PlannerSpec) -> str | None:
    return from_environment(spec.api_key_env, "the endpoint's key") if spec.api_key_env else None


def translation_endpoint(spec: PlannerSpec) -> Endpoint | None:
    if not (spec.endpoint and spec.model):
        return None
    return Endpoint(api_root(spec.endpoint), spec.model, api_key(spec), use_proxy=not is_loopback(spec.endpoint))
