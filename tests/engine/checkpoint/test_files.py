import hashlib
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from engine.checkpoint import ModelError, fetch, load_tokenizer


def test_a_complete_cached_model_needs_no_download(smollm, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert fetch("HuggingFaceTB/SmolLM2-135M-Instruct") == smollm


def test_a_failed_download_names_the_model_and_the_cause(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route\nmuch advice")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match="can't download model 'nobody/nothing': no route; check"):
        fetch("nobody/nothing")


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Serves files by name, or a status. It lists nothing, and its 404 has none of the hub's own headers."""
    index = json.dumps({"weight_map": {"x": "model-1.safetensors", "y": "model-2.safetensors"}})
    files = dict.fromkeys(["config.json", "tokenizer.json", "model-1.safetensors", "model-2.safetensors"], "{}")
    files["model.safetensors.index.json"] = index

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = files.get(self.path.rpartition("/")[2], 404)
            body = found.encode() if isinstance(found, str) else b""
            self.send_response(200 if body else found)
            if body:
                self.send_header("X-Repo-Commit", "a" * 40)
                self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path, "token": False}
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, **options))
        yield files
        server.shutdown()


def test_a_model_comes_whole_from_a_mirror_that_lists_nothing(mirror):
    assert {file.name: file.read_text() for file in fetch("some/model").iterdir()} == mirror


def test_a_file_that_the_mirror_refuses_is_not_taken_for_absent(mirror):
    mirror["chat_template.jinja"] = 403
    with pytest.raises(ModelError, match="can't download model 'some/model'"):
        fetch("some/model")


def test_a_hub_model_without_a_shard_says_so(mirror):
    del mirror["model-2.safetensors"]
    with pytest.raises(ModelError, match=r"lacks model-2\.safetensors"):
        fetch("some/model")


def test_a_wrong_path_or_a_missing_shard_is_named(tmp_path):
    with pytest.raises(ModelError, match="neither a folder nor"):
        fetch(str(tmp_path / "absent"))
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "model-2.safetensors"}}))
    with pytest.raises(ModelError, match=r"lacks tokenizer\.json, model-2\.safetensors"):
        fetch(str(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ModelError, match=r"can't read .*tokenizer\.json"):
        load_tokenizer(tmp_path)
