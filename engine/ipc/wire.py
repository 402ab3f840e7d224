"""MessagePack frames, and calls made of them, between Setpoint's own processes.

They travel over Unix sockets in a folder that only the owner can enter. That is their authentication, and it
reaches into network namespaces. To another machine they travel over TLS: see `engine.ipc.remote`.
"""

import asyncio
import inspect
import logging
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from engine.ipc import remote

MAX_FRAME_BYTES = 64 * 2**20
_LENGTH = struct.Struct("!I")
T = TypeVar("T")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
log = logging.getLogger(__name__)


class CallError(Exception):
    """The other process could not be reached, or refused the call."""


class CallRefused(CallError):
    """The other process was reached, and the call failed there."""


class _Request(msgspec.Struct):
    method: str
    params: dict[str, Any]


class _Response(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"\xc0")
    error: str | None = None


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


def _length(header: bytes) -> int:
    if len(header) < _LENGTH.size:
        raise ConnectionError("the connection closed")
    length: int = _LENGTH.unpack(header)[0]
    if length > MAX_FRAME_BYTES:
        raise ConnectionError(f"a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}")
    return length


async def read_frame(reader: asyncio.StreamReader) -> bytes:
    """One frame's body. Raises ConnectionError at the end of the stream."""
    try:
        return await reader.readexactly(_length(await reader.readexactly(_LENGTH.size)))
    except asyncio.IncompleteReadError as error:
        raise ConnectionError("the connection closed") from error


async def connect(path: Path) -> Streams:
    """Raises OSError."""
    if (far := remote.read(path)) is None:
        return await asyncio.open_unix_connection(path)
    async with asyncio.timeout(remote.SILENT_S):
        reader, writer = await asyncio.open_connection(far.host, far.port, ssl=far.tls(server=False))
    remote.watch(writer.get_extra_info("socket"))
    return reader, writer


async def listen(
    path: Path, converse: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
) -> asyncio.Server:
    if (own := remote.read(path)) is None:
        return await asyncio.start_unix_server(converse, path)

    async def watched(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        remote.watch(writer.get_extra_info("socket"))
        try:
            await converse(reader, writer)
        except OSError as error:
            log.warning("a connection broke: %r", error)

    tls = own.tls(server=True)
    return await asyncio.start_server(watched, own.host, own.port, ssl=tls, ssl_handshake_timeout=remote.SILENT_S)


def _dial(path: Path, timeout_s: float) -> socket.socket:
    if far := remote.read(path):
        with socket.create_connection((far.host, far.port), min(timeout_s, remote.SILENT_S)) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.settimeout(timeout_s)
            remote.watch(plain)
            return far.tls(server=False).wrap_socket(plain)
    with socket.socket(socket.AF_UNIX) as near:
        near.settimeout(timeout_s)
        near.connect(str(path))
        return near.dup()


def listens(path: Path, timeout_s: float = 1) -> bool:
    try:
        _dial(path, timeout_s).close()
    except OSError:
        return False
    return True


def call(path: Path, method: str, returns: type[T], timeout_s: float = 5, **params: object) -> T:
    """Call `method` of the process that listens at `path`, and wait for its answer."""
    try:
        with _dial(path, timeout_s) as connection:
            connection.sendall(frame(_Request(method, params)))
            with connection.makefile("rb") as stream:
                reply = msgspec.msgpack.decode(stream.read(_length(stream.read(_LENGTH.size))), type=_Response)
    except (OSError, msgspec.DecodeError) as error:
        raise CallError(f"{path.stem} does not answer: {error}") from error
    if reply.error is not None:
        raise CallRefused(f"{path.stem}: {reply.error}")
    try:
        return msgspec.msgpack.decode(reply.result, type=returns)
    except msgspec.DecodeError as error:
        raise CallError(f"{path.stem} may be of another version: its {method} can't be read: {error}") from error


async def serve(path: Path, methods: Mapping[str, Callable[..., object]]) -> asyncio.Server:
    """Answer calls at `path`. A method may be a coroutine; what it raises reaches the caller as a CallError."""

    async def reply_to(body: bytes) -> dict[str, object]:
        try:
            request = msgspec.msgpack.decode(body, type=_Request)
            if request.method not in methods:
                raise LookupError(f"there is no call {request.method!r}; there are {', '.join(methods)}")
            result = methods[request.method](**request.params)
            return {"result": await result if inspect.isawaitable(result) else result}
        except Exception as error:
            log.warning("a call failed: %r", error)
            return {"error": str(error) or repr(error)}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            writer.write(frame(await reply_to(await read_frame(reader))))
            await writer.drain()
        except ConnectionError:
            pass  # the caller gave up
        finally:
            writer.close()

    return await listen(path, answer)
