"""An HTTP server on loopback that keeps what is posted to it, and answers as it is told."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Posted(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@contextmanager
def listening():
    """It answers with each of `.statuses` in turn, then keeps to the last, and always with `.answer` as JSON.

    While the event `.answering` is clear, its answers wait.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = server.statuses.pop(0) if server.statuses[1:] else server.statuses[0]
            server.posted.append(Posted(self.path, {key.lower(): value for key, value in self.headers.items()}, body))
            server.answering.wait()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(server.answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted, server.statuses, server.answer = [], [200], {}
        server.answering = threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()
