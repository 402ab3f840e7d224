"""The tokenizer and the chat format that a GGUF file carries."""

from pathlib import Path
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from engine.checkpoint.base import ChatFormat, ModelError
from engine.checkpoint.gguf.header import read_header

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_WORDS = _WORDS.replace("NUMBER", r"\p{N}")
_SPLITS = {"llama-bpe": _WORDS.replace("NUMBER", r"\p{N}{1,3}"), "qwen2": _QWEN_WORDS, "deepseek-r1-qwen": _QWEN_WORDS}
_SPECIAL = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# A file names one end token, and often not the one that ends a turn.
_ENDS = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"}
_ENDS |= {"<EOT>", "<｜end▁of▁sentence｜>"}
_ENDS_IF_CONTROL = {"</s>", "<eos>"}  # in some vocabularies these are ordinary markup


def load_tokenizer(path: Path) -> Tokenizer:
    stated = _read(path)
    tokens, vocabulary = stated["tokens"], {token: index for index, token in enumerate(stated["tokens"])}
    try:
        if stated["model"] not in ("gpt2", "llama"):
            raise ValueError(f"the kind {stated['model']!r} is not supported")
        tokenizer = _byte_level(stated, vocabulary) if stated["model"] == "gpt2" else _sentencepiece(stated, vocabulary)
        if stated.get("add_bos_token", stated["model"] == "llama" or stated.get("pre") == "llama-bpe"):
            start = {"id": "start", "ids": [stated["bos_token_id"]], "tokens": [tokens[stated["bos_token_id"]]]}
            tokenizer.post_processor = processors.TemplateProcessing(single="start $A", special_tokens=[start])
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"can't build the tokenizer of {path}: {error}") from error
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != TokenType.USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, stated.get("token_type", ()), strict=False)
            if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]
    )
    return tokenizer


def read_chat_format(path: Path) -> ChatFormat:
    stated = _read(path)
    tokens = stated["tokens"]
    special = {name: tokens[stated[f"{key}_token_id"]] for name, key in _SPECIAL.items() if f"{key}_token_id" in stated}
    ends = {stated[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in stated}
    ends.update(index for index, token in enumerate(tokens) if token in _ENDS)
    kinds = enumerate(stated.get("token_type", ()))
    ends.update(index for index, kind in kinds if kind == TokenType.CONTROL and tokens[index] in _ENDS_IF_CONTROL)
    return ChatFormat(stated.get("chat_template"), special, frozenset(ends), stated.get("chat_template.tool_use"))


def _read(path: Path) -> dict[str, Any]:
    metadata = read_header(path).metadata
    if "tokenizer.ggml.tokens" not in metadata:
        raise ModelError(f"{path} holds no tokenizer")
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in metadata.items()}


def _byte_level(stated: dict[str, Any], vocabulary: dict[str, int]) -> Tokenizer:
    pre, merges = stated.get("pre", "gpt-2"), [tuple(merge.split(" ")) for merge in stated["merges"]]
    steps: list[pre_tokenizers.PreTokenizer]
    if pre in _SPLITS:
        steps = [pre_tokenizers.Split(Regex(_SPLITS[pre]), "isolated")]
    elif pre in ("smollm", "gpt-2"):
        steps = [pre_tokenizers.Digits(individual_digits=True)] if pre == "smollm" else []
    else:
        raise ValueError(f"the pre-tokenizer {pre!r} is not supported")
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=pre == "llama-bpe"))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pre not in _SPLITS)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*steps, to_bytes]), decoders.ByteLevel()
    if "qwen" in pre:
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def _sentencepiece(stated: dict[str, Any], vocabulary: dict[str, int]) -> Tokenizer:
    """It joins whichever neighbours make the token with the best score, so the merges follow from the scores."""
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda token: -stated["scores"][vocabulary[token]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = stated["tokens"][stated.get("unknown_token_id", 0)]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    padded = stated.get("add_space_prefix", True)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first" if padded else "never", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)] if padded else steps)
    return tokenizer
