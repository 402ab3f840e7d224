"""Every target on seeded mutations of its inputs, and on the inputs that once broke one."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

SPLICES = st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=3) | st.text("019e-.,: ", max_size=4))
AGENT = '{"block_size": 64, "requests": [{"t": 0, "in": 1, "out": 1}, %s]}'


@pytest.mark.parametrize("name", TARGETS)
@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(0, 99), st.lists(SPLICES, max_size=3))
def test_a_parser_reads_or_refuses_whatever_it_is_given(name, choice, splices):
    function, seeds = TARGETS[name]
    data = seeds[choice % len(seeds)]
    for where, dropped, added in splices:
        at = round(where * len(data))
        data = data[:at] + (added.encode() if isinstance(added, str) else added) + data[at + dropped :]
    function(data)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("traces", (AGENT % '{"t": 1e308, "requests": [{"t": 1e308, "in": 1, "out": 1}]}').encode()),
        ("traces", (AGENT % '{"t": 1e-320, "in": 1, "out": 1}').encode()),
        ("kv_frames", msgspec.msgpack.encode({"id": "ab"}).replace(b"ab", b"\xff\xfe")),
        ("kv_frames", b"\x81\xa1x" + b"\x91" * 100_000 + b"\x00"),
    ],
    ids=["times that overflow", "no time to divide by", "not UTF-8", "nested without end"],
)
def test_what_once_broke_a_parser_no_longer_does(name, data):
    TARGETS[name][0](data)
