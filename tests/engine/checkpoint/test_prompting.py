import json
import shutil

import pytest

from engine.checkpoint import ModelError
from engine.checkpoint.prompting import read_chat_format, read_sampling_defaults


def test_the_chat_format_gathers_what_is_spread_over_the_files(smollm, tmp_path):
    shutil.copy(smollm / "tokenizer.json", tmp_path)
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    settings = {"chat_template": templates, "eos_token": {"content": "<|im_end|>"}, "add_bos_token": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [5, 7]}))
    assert read_chat_format(tmp_path) == ("plain", {"eos_token": "<|im_end|>"}, {2, 5, 7}, "tools")
    (tmp_path / "chat_template.jinja").write_text("own file")
    assert read_chat_format(tmp_path).template == "own file"


def test_a_sampling_default_that_makes_no_distribution_is_named(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"top_p": 7}')
    with pytest.raises(ModelError, match=r"generation_config\.json.*top_p"):
        read_sampling_defaults(tmp_path)
