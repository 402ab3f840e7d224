"""Files written by the gguf library as llama.cpp's converter would, read back and held against their sources."""

import json

import gguf
import pytest
import transformers

from engine.checkpoint import ModelError, fetch, load_tokenizer
from engine.checkpoint.prompting import read_chat_format, read_sampling_defaults
from engine.model.model import Model
from engine.model.quality import read_text
from tests.support.gguf_files import finish, write_model

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("family", "name", "settings"),
    [
        ("llama", "llama", {"rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        ("qwen2", "qwen2", {"tie_word_embeddings": True}),
        ("qwen3", "qwen3", {"head_dim": 32}),
        (
            "gemma3_text",
            "gemma3",
            {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20, "num_hidden_layers": 6}
            | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
    ],
)
def test_logits_equal_transformers(family, name, settings, random_model, logit_error, tmp_path):
    theirs = random_model(family, **settings)
    write_model(tmp_path / "model.gguf", theirs, name)
    assert logit_error(Model.load(fetch(str(tmp_path / "model.gguf")), "cpu"), theirs) < 1e-4


def write_tokenizer(path, kind, tokens, types, **more):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(kind)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    finish(writer, **more)
    return path


@pytest.mark.parametrize("pre", ["smollm", "qwen2"])
def test_a_byte_level_tokenizer_equals_that_of_transformers(pre, smollm, tmp_path):
    source = json.loads((smollm / "tokenizer.json").read_text())
    vocabulary, control = source["model"]["vocab"], {token["id"] for token in source["added_tokens"]}
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in source["model"]["merges"]]
    types = [gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    more = {"tokenizer_pre": pre, "token_merges": merges, "eos_token_id": 0, "chat_template": "{{ messages }}"}
    path = write_tokenizer(tmp_path / "t.gguf", "gpt2", sorted(vocabulary, key=vocabulary.get), types, **more)
    theirs, text = load_tokenizer(smollm), read_text(None) + "<|im_end|> I'LL pay 12345\r\n"
    if pre == "qwen2":
        pairs = [tuple(merge.split(" ")) for merge in merges]
        theirs = transformers.Qwen2Tokenizer(vocabulary, pairs, eos_token="<|im_end|>").backend_tokenizer
    ours = load_tokenizer(path)
    assert ours.encode(text).ids == theirs.encode(text).ids
    assert ours.decode(ours.encode(text).ids) == text.replace("<|im_end|>", "")
    assert read_chat_format(path) == ("{{ messages }}", {"eos_token": "<|endoftext|>"}, {0, 2}, None)


def test_a_sentencepiece_tokenizer_merges_by_score_and_falls_back_to_bytes(tmp_path):
    scored = {"<unk>": 0, "<s>": 0, "<0xC3>": 0, "<0xA9>": 0, "▁": -9, "a": -9, "b": -9, "c": -9}
    scored |= {"ab": -3, "bc": -1, "▁a": -2}
    types = [gguf.TokenType[name] for name in ["UNKNOWN", "CONTROL", "BYTE", "BYTE"] + ["NORMAL"] * 7]
    scores = [float(score) for score in scored.values()]
    tokenizer = load_tokenizer(
        write_tokenizer(tmp_path / "t.gguf", "llama", list(scored), types, token_scores=scores, bos_token_id=1)
    )
    encoded = tokenizer.encode("abc éab")
    assert encoded.tokens == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>", "ab"]
    assert tokenizer.decode(encoded.ids) == "abc éab"


def test_a_file_as_ollama_stores_it_has_llama_cpps_end_tokens_and_sampling_defaults(tmp_path):
    tokens = {"<|im_end|>": "CONTROL", "<|endoftext|>": "CONTROL", "<|end_of_text|>": "NORMAL", "<eos>": "CONTROL"}
    tokens |= {"</s>": "NORMAL", "<|im_start|>": "CONTROL"}
    types, more = [gguf.TokenType[kind] for kind in tokens.values()], {"sampling_temp": 0.5, "sampling_top_k": 20}
    path = fetch(str(write_tokenizer(tmp_path / "sha256-0a1b", "gpt2", list(tokens), types, eos_token_id=0, **more)))
    assert read_chat_format(path).end_ids == {0, 1, 2, 3}
    defaults = read_sampling_defaults(path)
    assert (defaults.temperature, defaults.top_k, defaults.top_p) == (0.5, 20, 1)
    path.write_text("{}")
    with pytest.raises(ModelError, match="neither a folder nor a GGUF file"):
        fetch(str(path))


def test_a_damaged_or_foreign_file_is_refused_with_the_cause(random_model, tmp_path):
    path = tmp_path / "model.gguf"
    write_model(path, random_model("llama"), "llama")
    whole = path.read_bytes()
    with pytest.raises(ModelError, match="holds no tokenizer"):
        load_tokenizer(path)
    for content, cause in [
        (whole[:-100], "cut short"),
        (whole[:200], "can't read"),
        (b"", "can't read"),
        (b"<html>not found</html>", "does not begin"),
        (whole.replace(b"llama", b"mamba"), "'mamba' is not supported"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=cause):
            Model.load(path, "cpu")
