"""Routes that read and change intents."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response

from intent.documents import MAX_INTENTS, read_intents, to_yaml
from intent.errors import InputError, quoted
from intent.schema import Intent
from intent.status import IntentStatus, Status
from planner.results import Applied
from setpoint.api.routes import Editor, Plane, Viewer, api_router, link_next
from setpoint.control import Amendment, no_intent
from setpoint.versions import Expected, etag

_DOCUMENT = {"$ref": "#/components/schemas/IntentDocument"}
_DOCUMENTS = {"anyOf": [_DOCUMENT, {"type": "array", "items": _DOCUMENT}]}

YAML = "application/yaml"

router = api_router("intents")


async def _body(request: Request) -> bytes:
    return await request.body()


def _takes(schema: object, required: bool) -> dict[str, object]:
    """The body is read by the reader of files, whatever its Content-Type, so FastAPI does not know of it."""
    content = {kind: {"schema": schema} for kind in ("application/json", YAML)}
    return {"requestBody": {"required": required, "content": content}}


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


@router.post("/intents", openapi_extra=_takes(_DOCUMENTS, required=False))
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


@router.put("/intents/{name}", openapi_extra=_takes(_DOCUMENT, required=True))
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


@router.get("/manifests", response_class=Response, responses={200: {"content": {YAML: {}}}})
def list_manifests(_: Viewer, plane: Plane) -> Response:
    """Every intent, as a stream of YAML documents that applies again unchanged."""
    return _manifest(plane.intents())


@router.get("/manifests/{name}", response_class=Response, responses={200: {"content": {YAML: {"schema": _DOCUMENT}}}})
def get_manifest(_: Viewer, plane: Plane, name: str) -> Response:
    return _manifest([plane.intent(name)])


def _manifest(intents: list[Intent]) -> Response:
    return Response(to_yaml(intents), media_type=YAML, headers={"ETag": etag(intents)})


def _of_one(name: str, if_match: str) -> Expected | None:
    return Expected(if_match, name.lower()) if if_match else None
