from hypothesis import given, settings
from hypothesis import strategies as st

from engine.gateway.output.text import PlainTextParser, TextStream

words = st.text("abé🦜", min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("abé🦜", max_size=24), st.lists(words, max_size=3), st.integers(1, 7))
def test_the_text_is_what_precedes_the_first_stop_string_however_it_is_cut(text, stops, step):
    expected = text
    for end in range(len(text), 0, -1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)]
    stream, data, shown = TextStream(PlainTextParser(), stops), text.encode(), ""
    for at in range(0, len(data), step):
        shown += stream.feed(data[at : at + step], last=at + step >= len(data)).content
        if stream.stop_string:
            break
    assert shown == expected
    assert (stream.stop_string in stops) == any(stop in text for stop in stops)


def test_a_character_that_never_ends_is_replaced():
    stream = TextStream(PlainTextParser(), [])
    assert [stream.feed(b"a\xf0\x9f", last=False).content, stream.feed(b"", last=True).content] == ["a", "\ufffd"]
