"""Who a request is from: its class, and its tenant within that class."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from engine.gateway import limits

ANONYMOUS = "(anonymous)"  # no tenant can have these two names
OTHERS = "(others)"
TENANT_HEADERS = ("X-Setpoint-Tenant", "x-llm-d-inference-fairness-id")
_DIGEST_CHARS = 12


class Caller(NamedTuple):
    traffic_class: str
    tenant: str  # empty if it has not named one
    has_key: bool = False  # then an operator chose the name
    is_background: bool = False  # a batch job's row, which shares the caps of an interactive class


def tenant_in(headers: Mapping[str, str]) -> str:
    return tenant_name(next((name for header in TENANT_HEADERS if (name := headers.get(header, "").strip())), ""))


def tenant_name(given: str) -> str:
    """Fit for a terminal and a CSV file. A name that has to be changed ends in its digest, and so stays distinct."""
    given = given.strip()
    shown = re.sub(r"^\W|[^\w.@:+/= -]", "_", given[: limits.TENANT_CHARS])
    if shown == given:
        return given
    digest = hashlib.sha256(given.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_CHARS]
    return f"{shown[: limits.TENANT_CHARS - _DIGEST_CHARS - 1]}~{digest}"
