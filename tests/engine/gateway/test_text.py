from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from engine.gateway.output.text import ContentOnly, TextStream
from engine.gateway.output.vocabulary import Vocabulary

words = st.text("abé🦜", min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("abé🦜", max_size=24), st.lists(words, max_size=3), st.integers(1, 7))
def test_the_text_is_what_precedes_the_first_stop_string_however_it_is_cut(text, stops, step):
    expected = text
    for end in range(len(text), 0, -1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)]
    stream, data, shown = TextStream(ContentOnly(), stops), text.encode(), ""
    for at in range(0, len(data), step):
        shown += stream.feed(data[at : at + step], last=at + step >= len(data)).content
        if stream.stopped:
            break
    assert shown == expected
    assert stream.stopped == any(stop in text for stop in stops)


def test_a_character_that_never_ends_is_replaced():
    stream = TextStream(ContentOnly(), [])
    assert [stream.feed(b"a\xf0\x9f", last=False).content, stream.feed(b"", last=True).content] == ["a", "\ufffd"]


def test_every_token_reads_as_the_tokenizer_decodes_it(orders, tokenizer):
    tokens = [[token] for token in range(tokenizer.get_vocab_size() + 1)]
    expected = tokenizer.decode_batch(tokens, skip_special_tokens=False)
    assert [orders.vocabulary.text_of(token) for token in tokens] == expected


def test_a_sentencepiece_vocabulary():
    tokenizer = Tokenizer(models.BPE({"▁caf": 0, "<0xC3>": 1, "<0xA9>": 2, "▁▁x": 3}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    vocabulary = Vocabulary(tokenizer)
    assert vocabulary.pads_first_word
    assert vocabulary.text_of([0, 1, 2, 3]) == " " + tokenizer.decode([0, 1, 2, 3]) == " café  x"
