"""The client for the OpenAI-compatible endpoint that a cluster file names."""

from intent.cluster.planner import PlannerSpec
from intent.llm.client import Endpoint
from setpoint.access.secrets import from_environment
from setpoint.addresses import is_loopback


def configured_endpoint(spec: PlannerSpec) -> Endpoint | None:
    if not (spec.endpoint and spec.model):
        return None
    key = from_environment(spec.api_key_env, "the endpoint's key") if spec.api_key_env else None
    return Endpoint(spec.endpoint, spec.model, key, use_proxy=not is_loopback(spec.endpoint))
