import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from setpoint import ApiError, Client


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(server.answer[0])
            self.end_headers()
            self.wfile.write(server.answer[1])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer = [], (200, b'{"intents": [], "inference_port": 8123}')
        server.url = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_loopback_is_reached_without_the_proxy(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://{server.url}")  # a proxy is asked for the whole URL, not for a path
    with Client(server.url, "secret") as client:
        assert client.inference_url() == "http://127.0.0.1:8123"
    assert server.seen == [("/api/v1/intents", "Bearer secret")]


@pytest.mark.parametrize(("name", "segment"), [("a/b?c", "a%2Fb%3Fc"), ("..", "%2E%2E")])
def test_a_name_stays_one_segment_of_the_path(server, name, segment):
    server.answer = (404, b'{"detail": "no such intent"}')
    with Client(server.url) as client, pytest.raises(ApiError, match="no such intent") as raised:
        client.intent(name)
    assert raised.value.bad_input and server.seen[0][0] == f"/api/v1/intents/{segment}"


@pytest.mark.parametrize("answer", [(200, b"<html>"), (200, b'{"other": 1}'), (404, b'{"error": "no"}')])
def test_another_kind_of_server_is_named_as_such(server, answer):
    server.answer = answer
    with Client(server.url) as client, pytest.raises(ApiError, match="does not answer like Setpoint") as raised:
        client.status()
    assert not raised.value.bad_input


def test_a_token_that_cannot_be_a_header_is_refused_without_being_shown(server):
    with pytest.raises(ValueError, match="SETPOINT_TOKEN") as raised:
        Client(server.url, "sec\nret")
    assert "sec" not in str(raised.value)
