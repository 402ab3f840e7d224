"""A socket of a process on another machine: TCP, under TLS in which both ends show the cluster's one certificate.

A small file stands where the Unix socket would be, and says where to listen or connect. Callers read it at each
connection, so they follow a process that has moved without being restarted or told.
"""

import socket
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

SILENT_S = 5  # a machine that acknowledges nothing for this long is taken for dead
_PROBE_S = 1


class Remote(msgspec.Struct, frozen=True):
    host: str
    port: int
    identity: str  # the path of a PEM file with the certificate and its key

    def write(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.new")
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(path)

    def tls(self, server: bool) -> ssl.SSLContext:
        return _context(Path(self.identity).read_text(), self.identity, server)


def read(path: Path) -> Remote | None:
    """None for a Unix socket, or for a place where one is yet to be."""
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=Remote)
    except msgspec.DecodeError as error:
        raise OSError(f"{path} is neither a socket nor the address of one: {error}") from None


def watch(connection: Any) -> None:
    """Turns on keepalive, since a machine that loses power closes nothing. A kernel answers even for a busy process."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_KEEPIDLE": _PROBE_S, "TCP_KEEPINTVL": _PROBE_S, "TCP_USER_TIMEOUT": SILENT_S * 1000}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@lru_cache(maxsize=8)
def _context(pem: str, path: str, server: bool) -> ssl.SSLContext:
    """The context trusts only the cluster's certificate, so checking the host name would add nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(path)
    context.load_verify_locations(cadata=pem[pem.find("-----BEGIN CERTIFICATE") :])
    if server:
        context.num_tickets = 0
    return context
