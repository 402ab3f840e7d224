"""One server with TLS, a key in its cluster file, a webhook and JSON logs."""

import hashlib
import hmac
import json
import ssl

import httpx
import pytest
import trustme

from engine.ipc.tls import Certificate
from tests.support.listener import listening
from tests.support.server import NO_WORKERS, TOKEN, Server, document
from tests.support.waiting import eventually

SECRETS = {"CHAT_KEY": "the-chat-key", "HOOK_SECRET": "the-hooks-secret"}


def certify(folder, name):
    authority = trustme.CA()
    issued = authority.issue_cert(name)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "chain.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return Certificate(folder / "chain.pem", folder / "key.pem")


@pytest.fixture(scope="module")
def hook():
    with listening() as hook:
        yield hook


@pytest.fixture(scope="module")
def running(tmp_path_factory, hook):
    folder = tmp_path_factory.mktemp("secured")
    certificate = certify(folder, "127.0.0.1")
    cluster = NO_WORKERS + "  apiKeys: [{class: chat, keyEnv: CHAT_KEY}]\n"
    cluster += "  webhooks: [{urlEnv: HOOK_URL, secretEnv: HOOK_SECRET}]\n"
    cluster += "  corsOrigins: [https://chat.example.com]\n"
    flags = [f"--tls-cert={certificate.chain}", f"--tls-key={certificate.key}", "--log-format=json"]
    env = SECRETS | {"HOOK_URL": f"{hook.url}/hidden-path"}
    with Server(folder, cluster, flags, env, ssl.create_default_context(cafile=folder / "ca.pem")) as server:
        server.ca_file, server.certificate = folder / "ca.pem", certificate
        yield server


@pytest.fixture
def server(running, cli, monkeypatch):
    for name, value in {"URL": running.url, "TOKEN": TOKEN, "CA": str(running.ca_file)}.items():
        monkeypatch.setenv(f"SETPOINT_{name}", value)
    return running


def admitted(server, key):
    models = server.http.get(f"{server.inference_url}/v1/models", headers={"Authorization": f"Bearer {key}"})
    return {200: True, 401: False}[models.status_code]


def test_the_control_port_is_trusted_only_with_its_authority(server, cli, monkeypatch, tmp_path):
    assert cli("whoami").out == "admin, with the role admin\n"
    assert "write https://" in cli("whoami", "--url", server.url.replace("https", "http")).err
    stranger = certify(tmp_path, "127.0.0.1")
    monkeypatch.setenv("SETPOINT_CA", str(tmp_path / "ca.pem"))
    refused = cli("whoami")
    assert refused.status == 1 and "SETPOINT_CA" in refused.err

    by_another_name = server.inference_url.replace("127.0.0.1", "localhost")
    assert httpx.get(f"{by_another_name}/health", verify=server.certificate.pinned(), trust_env=False).is_success
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(f"{by_another_name}/health", verify=stranger.pinned(), trust_env=False)


def test_a_browser_asks_without_a_key_and_can_read_that_it_needs_one(server):
    url, origin = f"{server.inference_url}/v1/models", {"Origin": "https://chat.example.com"}
    answers = [server.http.request(method, url, headers=origin) for method in ("OPTIONS", "GET")]
    assert [each.status_code for each in answers] == [204, 401]
    assert {each.headers["Access-Control-Allow-Origin"] for each in answers} == {origin["Origin"]}


def test_tokens_and_keys_are_made_used_and_revoked_and_outlast_a_restart(server, cli, monkeypatch):
    key, gone = (cli("key", "create", name, "--class", "batch").out.strip() for name in ("nightly", "gone"))
    token = cli("token", "create", "ci", "--role", "operator", "--json").json["secret"]
    assert admitted(server, gone) and cli("key", "revoke", "gone").status == 0 and not admitted(server, gone)
    server.restart()
    assert [admitted(server, each) for each in (key, "the-chat-key", gone, token)] == [True, True, False, False]
    listed = cli("key", "list", "--json").json["keys"]
    assert [(each["name"], bool(each["revoked_at"])) for each in listed] == [("gone", True), ("nightly", False)]
    assert "operator" in cli("token", "list").out and "key.revoke" in cli("audit").out
    monkeypatch.setenv("SETPOINT_TOKEN", token)
    refused = cli("token", "revoke", "ci")
    assert (cli("status").status, refused.status) == (0, 1) and "needs the role admin" in refused.err
    assert not any(secret in server.logs() for secret in (key, gone, token, TOKEN, *SECRETS.values()))


def test_a_key_can_expire(server, cli):
    brief, long = (cli("key", "create", name, "--class", "chat", "--expires-in", name) for name in ("1s", "1d"))
    eventually(lambda: not admitted(server, brief.out.strip()))
    assert admitted(server, long.out.strip())
    assert all(each["expires_at"] for each in cli("key", "list", "--json").json["keys"] if each["name"] in ("1s", "1d"))


def test_replay_sends_the_key(server, cli, monkeypatch, tmp_path):
    (tmp_path / "trace.jsonl").write_text('{"timestamp": 0, "input_length": 8, "output_length": 1}')
    assert "set SETPOINT_API_KEY" in cli("replay", "trace.jsonl").err
    monkeypatch.setenv("SETPOINT_API_KEY", "the-chat-key")
    assert [error[:8] for error in cli("replay", "trace.jsonl", "--json").json["errors"]] == ["HTTP 503"]


def test_a_change_of_state_is_posted_signed_and_logged_as_json(server, cli, hook):
    cli("apply", "-f", "-", stdin=document("chat", "{priority: high}"))
    (posted,) = eventually(lambda: list(hook.posted))
    assert [posted.json[key] for key in ("intent", "previous", "state")] == ["chat", "unknown", "met"]
    sent_at, signature = (part.partition("=")[2] for part in posted.headers["x-setpoint-signature"].split(","))
    assert signature == hmac.new(b"the-hooks-secret", f"{sent_at}.".encode() + posted.body, hashlib.sha256).hexdigest()
    hook.statuses = [404]
    cli("delete", "chat")
    eventually(lambda: "webhook 1 missed a change of state: it answered HTTP 404" in cli("events").out)
    assert hook.posted[-1].json["state"] == "deleted" and "hidden-path" not in server.logs()
    entries = [json.loads(line) for line in server.logs().splitlines()]
    assert {"by": "admin", "action": "intent.delete", "subject": "chat"}.items() in [
        {key: entry.get(key) for key in ("by", "action", "subject")}.items() for entry in entries
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--host 0.0.0.0", "--open-inference"),
        ("--inference-host ::", "--open-inference"),
        ("--tls-cert chain.pem", "go together"),
        ("--tls-cert ca.pem --tls-key key.pem", "its own key"),
        ("--tls-cert chain.pem --tls-key none.pem", "No such file"),
    ],
)
def test_an_unsafe_or_broken_start_is_refused_before_anything_listens(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.setattr("setpoint.serve._bound", lambda *_: pytest.fail("it went on to listen"))
    monkeypatch.setattr("engine.process.logs.configure", lambda *_: None)
    monkeypatch.setenv("SETPOINT_LOG_FORMAT", "text")
    certify(tmp_path, "127.0.0.1")
    ran = cli("serve", *flags.split())
    assert ran.status == 2 and words in ran.err


def test_a_key_for_a_class_with_no_intent_is_made_with_a_warning(server, cli, tmp_path):
    (tmp_path / "chat.yaml").write_text(
        "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {name: chat}\nspec: {priority: high}"
    )
    assert cli("apply", "-f", str(tmp_path / "chat.yaml")).status == 0
    slip, right = (cli("key", "create", f"app-{name}", "--class", name) for name in ("chta", "chat"))
    assert admitted(server, slip.out.strip()) and "no intent has the class chta" in slip.err
    assert "Warning" not in right.err
