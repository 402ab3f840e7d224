import json
import shutil

import huggingface_hub
import pytest

from engine.checkpoint import ModelError, fetch, load_tokenizer, read_chat_format


def test_a_complete_cached_model_needs_no_download(smollm, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert fetch("HuggingFaceTB/SmolLM2-135M-Instruct") == smollm


def test_a_failed_download_names_the_model_and_the_cause(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route\nmuch advice")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(ModelError, match="can't download model 'nobody/nothing': no route; check"):
        fetch("nobody/nothing")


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


def test_the_chat_format_gathers_what_is_spread_over_the_files(smollm, tmp_path):
    shutil.copy(smollm / "tokenizer.json", tmp_path)
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    settings = {"chat_template": templates, "eos_token": {"content": "<|im_end|>"}, "add_bos_token": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [5, 7]}))
    assert read_chat_format(tmp_path) == ("plain", {"eos_token": "<|im_end|>"}, {2, 5, 7})
    (tmp_path / "chat_template.jinja").write_text("own file")
    assert read_chat_format(tmp_path).template == "own file"
