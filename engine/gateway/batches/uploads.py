"""Receives an uploaded file in pieces, so that neither memory nor the event loop ever holds all of it."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from engine.gateway import limits
from engine.gateway.batches.records import StoredFile, new_id
from engine.gateway.batches.store import PIECE_BYTES, BatchStore
from engine.gateway.errors import RequestError, invalid

_FILENAME_CHARS = 255
_FIELD_BYTES = 256
_ANCHOR, _SECONDS = "expires_after[anchor]", "expires_after[seconds]"
_FIELDS = ("purpose", _ANCHOR, _SECONDS)


async def receive_file(request: web.Request, store: BatchStore, owner: str) -> StoredFile:
    if request.content_type != "multipart/form-data":
        raise invalid("send the file as multipart/form-data, with the fields purpose and file")
    if (request.content_length or 0) > limits.FILE_BYTES + PIECE_BYTES:
        raise _too_large("file", limits.FILE_BYTES)
    file_id = new_id("file-")
    try:
        async with asyncio.timeout(limits.UPLOAD_S):
            file = await _read_form(request, store, file_id, owner)
        await store.add_file(file)
        return file
    except TimeoutError:
        cause = f"an upload may take {limits.UPLOAD_S} s, and pause for {limits.BODY_WAIT_S} s"
        raise RequestError(408, "invalid", cause) from None
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError):  # all aiohttp's
        raise invalid("the body is not valid multipart/form-data") from None
    finally:
        await asyncio.shield(store.drop_upload(file_id))


async def _read_form(request: web.Request, store: BatchStore, file_id: str, owner: str) -> StoredFile:
    form, fields, size_bytes = await request.multipart(), dict[str, str](), 0
    while part := await asyncio.wait_for(form.next(), limits.BODY_WAIT_S):
        if not isinstance(part, BodyPartReader) or part.name not in ("file", *_FIELDS) or part.name in fields:
            raise invalid(f"the form may have only the fields file, {', '.join(_FIELDS)}, each once")
        if part.name == "file":
            fields["file"] = part.filename or "file"
            async for piece in _pieces(part, limits.FILE_BYTES):
                await store.upload(file_id, owner, piece)
                size_bytes += len(piece)
        else:
            pieces = [piece async for piece in _pieces(part, _FIELD_BYTES)]
            fields[part.name] = b"".join(pieces).decode(errors="replace")
    if not size_bytes:
        raise invalid("the file is empty" if "file" in fields else "the form has no file", "file")
    if fields.get("purpose") != "batch":
        raise invalid("purpose must be batch, since files serve only as the input of jobs", "purpose")
    now = store.clock()
    return StoredFile(
        id=file_id,
        owner=owner,
        filename=fields["file"][:_FILENAME_CHARS].encode(errors="replace").decode(),
        purpose="batch",
        size_bytes=size_bytes,
        created_at=now,
        expires_at=now + _kept_s(fields),
    )


async def _pieces(part: BodyPartReader, most_bytes: int) -> AsyncIterator[bytes]:
    size_bytes = 0
    while not part.at_eof():
        piece = await asyncio.wait_for(part.read_chunk(PIECE_BYTES), limits.BODY_WAIT_S)
        size_bytes += len(piece)
        if size_bytes > most_bytes:
            raise _too_large(str(part.name), most_bytes)
        yield piece


def _kept_s(fields: dict[str, str]) -> int:
    if fields.get(_ANCHOR, "created_at") != "created_at":
        raise invalid(f"{_ANCHOR} must be created_at", "expires_after")
    seconds = fields.get(_SECONDS, str(limits.STORED_S))
    if not (seconds.isdecimal() and limits.LEAST_STORED_S <= int(seconds) <= limits.STORED_S):
        raise invalid(f"{_SECONDS} must be from {limits.LEAST_STORED_S} to {limits.STORED_S}", "expires_after")
    return int(seconds)


def _too_large(field: str, most_bytes: int) -> RequestError:
    return RequestError(413, "invalid", f"{field} is over the limit of {most_bytes} bytes", param=field)
