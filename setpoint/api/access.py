"""Routes for tokens, inference keys and the audit record."""

from functools import partial
from typing import Annotated

from fastapi import Depends, Request, Response
from pydantic import BaseModel, Field, WithJsonSchema

from intent.cluster.models import MAX_MODELS
from intent.fields import NAME, ClassName, ModelId, Name
from planner.api.overview import AccessRole, Identity
from setpoint.access.audit import AuditAction
from setpoint.access.credentials import Credentials, Kind
from setpoint.api.routes import Admin, During, Paged, Plane, Viewer, api_router
from setpoint.control.plane import ControlPlane
from setpoint.schemas import AuditPage, Credential, Issued, Keys, Tokens

LONGEST_LIFETIME_S = 3650 * 86400

router = api_router("access")

_AS_NAME = WithJsonSchema({"type": "string", "pattern": f"^{NAME.pattern}$"})
_Lifetime = Annotated[float | None, Field(ge=1, le=LONGEST_LIFETIME_S, strict=True, description="By default never.")]


class NewToken(BaseModel, extra="forbid"):
    name: Annotated[Name, _AS_NAME]
    role: AccessRole
    expires_in_s: _Lifetime = None


class NewKey(BaseModel, extra="forbid"):
    name: Annotated[Name, _AS_NAME]
    traffic_class: Annotated[ClassName, _AS_NAME, Field(alias="class")]
    expires_in_s: _Lifetime = None
    models: list[ModelId] = Field([], max_length=MAX_MODELS, description="By default every model.")


async def _credentials(request: Request, response: Response) -> Credentials:
    response.headers["Cache-Control"] = "no-store"
    credentials: Credentials = request.app.state.credentials
    return credentials


Issuer = Annotated[Credentials, Depends(_credentials)]


@router.get("/whoami")
def whoami(caller: Viewer) -> Identity:
    return caller


@router.get("/tokens")
def list_tokens(_: Admin, credentials: Issuer) -> Tokens:
    return Tokens(tokens=credentials.listed("token"))


@router.post("/tokens", status_code=201)
def create_token(by: Admin, plane: Plane, credentials: Issuer, token: NewToken) -> Issued:
    issued = credentials.issue("token", token.name, token.role, token.expires_in_s)
    plane.audit.record(by, [AuditAction("token.create", token.name, after={"role": token.role})])
    return issued


@router.delete("/tokens/{name}")
def revoke_token(by: Admin, plane: Plane, credentials: Issuer, name: str) -> Credential:
    return _revoke(plane, credentials, by, "token", name)


@router.get("/keys")
def list_keys(_: Admin, credentials: Issuer) -> Keys:
    """Those that were made here. The cluster file may define more."""
    return Keys(keys=credentials.listed("key"))


@router.post("/keys", status_code=201)
def create_key(by: Admin, plane: Plane, credentials: Issuer, key: NewKey) -> Issued:
    """From the first key on, the inference port takes no request without one."""
    plane.site.cluster.require_models(key.models, "the key")
    issued = credentials.issue("key", key.name, key.traffic_class, key.expires_in_s, key.models)
    granted = issued.model_dump(include={"traffic_class", "models"}, by_alias=True)
    plane.audit.record(by, [AuditAction("key.create", key.name, after=granted)])
    return issued


@router.delete("/keys/{name}")
def revoke_key(by: Admin, plane: Plane, credentials: Issuer, name: str) -> Credential:
    return _revoke(plane, credentials, by, "key", name)


@router.get("/audit")
def list_audit(_: Admin, plane: Plane, page: Paged, period: During) -> AuditPage:
    """The latest changes, oldest first."""
    return AuditPage(entries=page.of(partial(plane.audit.latest, period=period)))


def _revoke(plane: ControlPlane, credentials: Credentials, by: Identity, kind: Kind, name: str) -> Credential:
    revoked = credentials.revoke(kind, name.lower())
    plane.audit.record(
        by, [AuditAction(f"{kind}.revoke", revoked.name, revoked.model_dump(include={"role", "traffic_class"}))]
    )
    return revoked
