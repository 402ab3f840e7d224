"""Who may call the cluster, and whom it calls: inference keys, web origins and webhooks."""

import hashlib
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from intent.cluster.fields import Url, Variable
from intent.cluster.models import MAX_MODELS
from intent.errors import InputError, quoted
from intent.fields import ClassName, ModelId, Spec, written_as


def _origin(written: str) -> str:
    """As a browser sends it: in lower case, with no slash and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", written.lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", origin, re.A):
        raise InputError(f"{quoted(written)} is not an origin; write it like https://chat.example.com, with no path")
    return origin


def _digest(written: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", written):
        raise InputError("sha256 must be 64 hexadecimal digits: the digest of the key, not the key")
    if written.lower() == hashlib.sha256().hexdigest():
        raise InputError("that is the digest of an empty key; check the command that made it")
    return written.lower()


Origin = Annotated[str, AfterValidator(_origin)]
Digest = Annotated[str, AfterValidator(_digest), written_as("[0-9a-fA-F]{64}")]


class ApiKeySpec(Spec):
    """An inference key, and the class of the requests that carry it."""

    traffic_class: ClassName = Field(alias="class")
    key_env: Variable | None = Field(default=None, description="The environment variable with the key.")
    sha256: Digest | None = Field(default=None, description="The key's digest.")
    models: tuple[ModelId, ...] = Field(default=(), max_length=MAX_MODELS, description="By default every model.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.key_env) == bool(self.sha256):
            raise InputError("an API key takes either keyEnv or sha256")
        return self


class WebhookSpec(Spec):
    """Where changes of an intent's state are posted."""

    url: Url | None = None
    url_env: Variable | None = Field(default=None, description="The environment variable with the URL.")
    secret_env: Variable | None = Field(
        default=None, description="The environment variable with the secret to sign with."
    )

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise InputError("a webhook takes either url or urlEnv")
        return self
