import pytest
from tokenizers import Tokenizer, decoders, models, normalizers

from engine.gateway.output.vocabulary import Vocabulary


def test_every_token_reads_as_the_tokenizer_decodes_it(processor, tokenizer):
    tokens = [[token] for token in range(tokenizer.get_vocab_size() + 1)]
    expected = tokenizer.decode_batch(tokens, skip_special_tokens=False)
    assert [processor.vocabulary.text_of(token) for token in tokens] == expected


def test_the_tokens_of_a_text_have_its_bytes_though_characters_span_them(processor, tokenizer):
    text = "Größe 🦜 語\ufffd"
    parts = list(map(processor.vocabulary.bytes_of, tokenizer.encode(text).ids))
    assert b"".join(parts) == text.encode()
    assert any(0x80 <= part[0] < 0xC0 for part in parts)
    assert not processor.vocabulary.pads_first_word


UNPADDED = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]


@pytest.mark.parametrize(
    ("steps", "pads"),
    [
        ([*UNPADDED, decoders.Strip(" ", 1, 0)], True),
        ([decoders.Metaspace(), decoders.ByteFallback()], True),
        (UNPADDED, False),
    ],
    ids=["Llama 2", "Metaspace", "Gemma"],
)
def test_a_sentencepiece_vocabulary(steps, pads):
    spellings = ["▁caf", "<0xC3>", "<0xA9>", "▁▁x", "<0xFF>", "▁\ufffd", "é", "▁", "a"]
    tokenizer = Tokenizer(models.BPE({each: token for token, each in enumerate(spellings)}, [], byte_fallback=True))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Replace(" ", "▁"), decoders.Sequence(steps)
    vocabulary = Vocabulary(tokenizer)
    expected = [b" caf", b"\xc3", b"\xa9", b"  x", b"\xff", " \ufffd".encode(), "é".encode()]
    assert list(map(vocabulary.bytes_of, range(7))) == expected
    assert vocabulary.pads_first_word == pads
