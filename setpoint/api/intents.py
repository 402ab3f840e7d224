"""Routes that read and change intents."""

from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse

from intent.errors import InputError, quoted
from intent.files.documents import MAX_INTENTS, read_intents, to_yaml
from intent.schema import Intent
from intent.status import IntentStatus, Status
from planner.api.results import Applied
from setpoint.api.routes import Editor, Plane, Viewer, api_router, link_next
from setpoint.control.etags import Expected, etag
from setpoint.control.plane import Amendment, no_intent

_DOCUMENT = {"$ref": "#/components/schemas/IntentDocument"}
_DOCUMENTS = {"anyOf": [_DOCUMENT, {"type": "array", "items": _DOCUMENT}]}

YAML = "application/yaml"

router = api_router("intents")


async def _body(request: Request) -> bytes:
    return await request.body()


def takes(schema: object, required: bool) -> dict[str, object]:
    """The body is read by the reader of files, whatever its Content-Type, so FastAPI does not know of it."""
    content = {kind: {"schema": schema} for kind in ("application/json", YAML)}
    return {"requestBody": {"required": required, "content": content}}


def _gives(schema: object) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"application/json": {"schema": schema}, YAML: {}}}}


File = Annotated[bytes, Depends(_body)]
Source = Annotated[str, Query(max_length=4096, description="What errors call the body.")]
IfMatch = Annotated[str, Header(max_length=4096, description="An ETag; 412 unless it is still the present one.")]


@router.get("/intents")
def list_intents(
    _: Viewer,
    plane: Plane,
    request: Request,
    response: Response,
    limit: Annotated[int, Query(ge=1, le=MAX_INTENTS)] = MAX_INTENTS,
    after: Annotated[str, Query(max_length=63, description="Only intents whose names sort after this.")] = "",
) -> Status:
    """Each intent's status, by name. The ETag is of all the intents as they are stated, not of their states."""
    response.headers["ETag"] = etag(plane.intents())
    status = plane.status()
    intents = [each for each in status.intents if each.name > after]
    if len(intents) > limit:
        link_next(request, response, after=intents[limit - 1].name)
    return status.model_copy(update={"intents": intents[:limit]})


@router.post("/intents", openapi_extra=takes(_DOCUMENTS, required=False))
def apply_intents(
    by: Editor,
    plane: Plane,
    file: File,
    delete: Annotated[list[str], Query(default_factory=list, description="Intents to delete in the same step.")],
    prune: Annotated[bool, Query(description="Delete every intent that the body lacks.")] = False,
    source: Source = "input",
    dry_run: bool = False,
    if_match: IfMatch = "",
) -> Applied:
    """Store every intent of a YAML or JSON file, or none. The body may be empty only beside `delete`."""
    intents = read_intents(file, source) if file.strip() or prune or not delete else []
    return plane.apply(Amendment(intents, delete, prune, Expected(if_match) if if_match else None), by, dry_run)


@router.get("/intents/{name}")
def get_intent(_: Viewer, plane: Plane, name: str, response: Response) -> IntentStatus:
    intent = plane.intent(name)
    response.headers["ETag"] = etag([intent])
    for each in plane.status().intents:
        if each.name == intent.name:
            return each
    raise no_intent(name)


@router.put("/intents/{name}", openapi_extra=takes(_DOCUMENT, required=True))
def put_intent(
    by: Editor,
    plane: Plane,
    name: str,
    file: File,
    source: Source = "input",
    dry_run: bool = False,
    if_match: IfMatch = "",
) -> Applied:
    """Create or replace one intent."""
    intents = read_intents(file, source)
    if [intent.name for intent in intents] != [name.lower()]:
        raise InputError(f"this must hold exactly one intent, named {quoted(name)}; `apply` takes others", source)
    return plane.apply(Amendment(intents, expected=_of_one(name, if_match)), by, dry_run)


@router.delete("/intents/{name}")
def delete_intent(by: Editor, plane: Plane, name: str, dry_run: bool = False, if_match: IfMatch = "") -> Applied:
    deleted = [plane.intent(name).name]
    return plane.apply(Amendment(deleted=deleted, expected=_of_one(name, if_match)), by, dry_run)


@router.get("/manifests", responses=_gives({"type": "array", "items": _DOCUMENT}), response_model=None)
def list_manifests(_: Viewer, plane: Plane, request: Request) -> Response:
    """Every intent, in a form that applies again unchanged. As YAML, it is a stream of documents."""
    intents = plane.intents()
    return _manifest(request, intents, [intent.document() for intent in intents])


@router.get("/manifests/{name}", responses=_gives(_DOCUMENT), response_model=None)
def get_manifest(_: Viewer, plane: Plane, name: str, request: Request) -> Response:
    intent = plane.intent(name)
    return _manifest(request, [intent], intent.document())


def _manifest(request: Request, intents: list[Intent], as_json: object) -> Response:
    headers = {"ETag": etag(intents), "Vary": "Accept"}
    if "yaml" in request.headers.get("Accept", "").lower():
        return Response(to_yaml(intents), headers=headers, media_type=YAML)
    return JSONResponse(as_json, headers=headers)


def _of_one(name: str, if_match: str) -> Expected | None:
    return Expected(if_match, name.lower()) if if_match else None
