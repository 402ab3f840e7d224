import gzip
import json

import pytest

from intent.errors import InputError
from setpoint.traffic.hints import Hints
from setpoint.traffic.traces import read_trace

ROWS = [
    {"timestamp": 1000, "input_length": 1200, "output_length": 5, "hash_ids": [70, 71, 72]},
    {"timestamp": 3500, "input_length": 600, "output_length": 9, "hash_ids": [70, 2**64 - 1]},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
CSV = HEADER + "2023-11-16 23:59:59.0000000,1200,5\n2023-11-17 00:00:01.5000000,600,9\n"
BURST = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
SAVED = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **hints):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "trace", Hints(**hints))

    return read


def session(*turns):
    return json.dumps({"id": "a", "block_size": 64, "hash_id_scope": "local", "requests": turns})


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(read, save):
    mooncake, azure = read(save(JSONL)), read(save(CSV))
    assert (mooncake.requests, mooncake.block_tokens) == ([(0, 1200, 5, (0, 1, 2)), (2.5, 600, 9, (0, 3))], 512)
    assert (azure.requests, azure.block_tokens) == ([(0, 1200, 5, ()), (2.5, 600, 9, ())], None)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS[::-1], indent=2),
        "# exported\n" + JSONL.replace("[70, 71, 72]", "[70.0, 71.0, 72.0]"),
        HEADER + "16/11/2023 23:59:59,1200,5\n17/11/2023 0:00:01.5,600,9",
        HEADER + "11/16/2023 23:59:59,1200,5\n11/17/2023 0:00:01.5,600,9",
        HEADER + "11/16/2023 11:59:59 AM,1200,5\n11/16/2023 12:00:01.5 PM,600,9",
        HEADER + "11/12/2023 11:59:59 PM,1200,5\n11/13/2023 12:00:01.5\u202fam,600,9",
        HEADER + "12/11/2023 23:59:59,1200,5\n13/11/2023 0:00:01.5,600,9",
        HEADER + "11/16/23 23:59:59,1200,5\n11/17/23 0:00:01.5,600,9",
        HEADER + "31.01.2024 23:59:59,1200,5\n01.02.2024 0:00:01.5,600,9",
        HEADER + "1760000000000,1200,5\n1760000002500,600,9",
        BURST + "5,ChatGPT,1200,5,1205,Conversation log\n7.5,GPT-4,600,9,609,API log\n",
        BURST + '999,ChatGPT,1200,5,1205,API log\n"1,001.5",GPT-4,600,9,609,API log\n',
        BURST.replace(",", ";") + "5;ChatGPT;1200;5;1205;API log\n7,5;GPT-4;600;9;609;API log\n",
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens\n5,a,3,m,1200,5\n7.5,,4,m,600,9\n",
        "Export\n\nGenerated Tokens;note;timestamp;context_tokens\n"
        "5;;2023/11/16 9:00:00;1 200\n;;;\n9,0;x;2023-11-16T09:00:02,5Z;600\n",
        'sep=,\n"TIMESTAMP","ContextTokens","GeneratedTokens"\n'
        '2023-11-16 10:00:00+01:00,"1,200",5\n2023-11-16 09:00:02.5 UTC,600.0,9',
    ],
)
def test_other_layouts_give_the_same_requests(read, text):
    assert [request[:3] for request in read(text).requests] == [(0, 1200, 5), (2.5, 600, 9)]


def test_sessions_share_no_blocks_and_a_subagent_counts_from_its_own_start(tmp_path):
    turn = {"t": 0, "in": 130, "out": 4, "hash_ids": [1, 2]}
    (tmp_path / "a.json").write_text(session(turn, {"t": 10, "type": "subagent", "requests": [turn | {"t": 2}]}))
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(session(turn | {"t": 5}).encode()))
    (tmp_path / "README.md").write_text("not a trace")
    trace = read_trace(tmp_path)
    assert [(request.arrival_s, request.blocks) for request in trace.requests] == [
        (0, (0, 1)),
        (5, (2, 3)),
        (12, (0, 1)),
    ]
    assert trace.block_tokens == 64


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + '{"timestamp": 1, "input_length": 5\n' + JSONL, "trace:3: not valid JSON"),
        (JSONL + '\n{"timestamp": 1, "input_length": 5}', "trace:4: output_length is missing"),
        (JSONL.replace("600", "-600"), "trace:2: input_length is -600"),
        (JSONL.replace("3500", "NaN"), "trace:2: timestamp is nan"),
        (JSONL.replace("[70, 71, 72]", "[[70]]"), "trace:1: hash_ids must be a list"),
        (JSONL + "[1, 2]", "trace:3: a request must be a JSON object"),
        (json.dumps(ROWS)[:-1], "never closed"),
        ('{"a":' * 100_000, "trace:1: nested too deeply"),
        (session({"t": 0, "in": 1, "out": 1}, {"t": 1, "in": "many", "out": 1}), "trace:1: request 2: in is 'many'"),
        (CSV + "01/02/2024 10:00:00,5,5", "trace:4: TIMESTAMP is '01/02/2024 10:00:00'"),
        (CSV + "15:46.7,5,5", "trace:4: TIMESTAMP is '15:46.7'"),
        (CSV + "2023-11-17 00:00:02,1,200,5", "trace:4: has 4 cells"),
        (CSV + "2023-11-17 00:00:02,1.200,5", "trace:4: ContextTokens is '1.200'"),
        (CSV + "2023-11-17 00:00:02,2.000,5", "trace:4: ContextTokens is '2.000'"),
        (CSV + "########,5,5", "trace:4: TIMESTAMP is '########'"),
        (HEADER + "13/01/2024 1:00,5,5\n01/13/2024 1:00,5,5", "trace:3: .* an earlier row has day-first"),
        (HEADER + "11/16/2023 18:15:46 PM,5,5", "trace:2: TIMESTAMP is"),
        (HEADER + "23/11/16 18:15:46,5,5", "trace:2: TIMESTAMP is"),
        (BURST + "n/a,m,1,1,2,x", "trace:2: Timestamp is 'n/a'; write a number"),
        (BURST + "5,m,1,1,2,x\n1.76E+12,m,1,1,2,x", "trace:3: .* digits may be lost"),
        (BURST.replace(",", ";") + "1.200;m;1;1;2;x", "trace:2: .* read in two ways"),
        (BURST + '5,"two\nlines",1,1,2,x\n6,m,-1,1,2,x', "trace:4: Request tokens is '-1'"),
        (JSONL.replace("3500", "1760000000"), "not all dates in one unit"),
        (JSONL.replace("}", ', "block_size": 16}', 1), "state a block_size of 16"),
        (HEADER, "holds no requests"),
        ("a,b\n1,2\n", "trace:1: not a trace"),
        (gzip.compress(JSONL.encode())[:-12], "cut short"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_trace_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def timed(*times, **fields):
    return "".join(
        json.dumps({"timestamp": t, "input_length": 200, "output_length": 20, **fields}) + "\n" for t in times
    )


def arrivals(trace):
    return [request.arrival_s for request in trace.requests]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_unix_time_shows_its_unit(read, per_second):
    times = [(1760000000 + 2.5 * index) * per_second for index in range(3)]
    assert arrivals(read(timed(*times))) == pytest.approx([0, 2.5, 5], abs=1e-5)


@pytest.mark.parametrize(
    ("times", "unit", "second_s"),
    [([0, 2.5, 5], "s", 2.5), ([0.0, 30.0], "ms", 0.03), ([0, 2, 4], "s", 2), (range(0, 10**8, 10**7 // 4), "us", 2.5)],
)
def test_times_that_are_unlike_mooncakes_need_their_unit_stated(read, times, unit, second_s):
    with pytest.raises(InputError, match=r"trace: .*set --time-unit"):
        read(timed(*times))
    assert arrivals(read(timed(*times), time_unit=unit))[1] == second_s


@pytest.mark.parametrize(
    ("step", "prompt_tokens", "ids"), [(1, 900, 2), (3, 900, 2), (2, 200, 1), (30, 200, 1), (60, 900, 57)]
)
def test_block_ids_are_no_evidence_that_whole_seconds_are_milliseconds(read, step, prompt_tokens, ids):
    text = timed(*sorted([*range(0, 20 * step, step)] * 3), input_length=prompt_tokens, hash_ids=[*range(ids)])
    with pytest.raises(InputError, match="set --time-unit"):
        read(text)
    assert read(text, time_unit="s").duration_s == 19 * step


@pytest.mark.parametrize(
    ("step", "fields"),
    [
        (20, {"input_length": 900, "hash_ids": [0, 14]}),
        (20, {"block_size": 128, "hash_ids": [0, 1]}),
        (250, {"hash_ids": [0]}),
    ],
)
def test_mooncakes_format_is_in_milliseconds(read, step, fields):
    assert arrivals(read(timed(3000, 3000 + step, **fields))) == [0, step / 1000]


def test_dates_that_a_spreadsheet_left_as_day_numbers_are_not_taken_for_seconds(read):
    text = HEADER + "45246.25,5,5\n45246.75,5,5"
    with pytest.raises(InputError, match=r"--time-unit .* d for the days"):
        read(text)
    assert read(text, time_unit="d").duration_s == pytest.approx(12 * 3600)


def test_a_recorded_trace_is_in_milliseconds_whatever_the_machines_clock_said(read):
    recorded = timed(*range(0, 10**8, 10**7), **{"class": "chat", "block_size": 16, "hash_ids": []})
    assert arrivals(read(recorded))[1] == 10**4


def sized(size, *lengths):
    rows = (
        {"timestamp": 0, "input_length": n, "output_length": 1, "hash_ids": [*range(-(-n // size))]} for n in lengths
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("size", [1, 16, 64, 100, 512, 1024])
def test_the_lengths_show_the_size_of_a_block(read, size):
    assert read(sized(size, 700, 9001, 30_017)).block_tokens == size


def test_a_size_that_the_lengths_do_not_show_is_asked_for(read):
    with pytest.raises(InputError, match="set --block-size"):
        read(sized(16, 20))
    assert read(sized(16, 20), block_size=16).block_tokens == 16
    with pytest.raises(InputError, match="--block-size is 16, but rows state a block_size of 64"):
        read(session({"t": 0, "in": 64, "out": 1, "hash_ids": [1]}), block_size=16)


def with_subagent(start, *times):
    turn = {"t": 0, "in": 1, "out": 1}
    return session(turn, {"t": start, "requests": [turn | {"t": t} for t in times]})


def test_a_subagents_times_count_from_either_start(read):
    assert arrivals(read(with_subagent(100, 101, 150))) == [0, 101, 150]
    assert arrivals(read(with_subagent(100, 1, 150))) == [0, 101, 250]
    with pytest.raises(InputError, match="set --subagent-times"):
        read(with_subagent(2, 5))
    assert [arrivals(read(with_subagent(2, 5), subagent_times=each))[1] for each in ("session", "subagent")] == [5, 7]


def test_dates_that_no_row_settles_need_their_order_stated(read):
    text = HEADER + "01/02/2024 10:00:00,5,5\n01/03/2024 10:00:00,5,5\n"
    with pytest.raises(InputError, match=r"trace:2: .*set --date-order"):
        read(text)
    assert [read(text, date_order=each).duration_s / 86400 for each in ("month-first", "day-first")] == [1, 29]


def test_a_late_row_settles_the_dates_of_all_before_it(read):
    text = HEADER + "01/02/2024 10:00:00,5,5\n" * 3000 + "13/02/2024 10:00:00,5,5\n"
    assert arrivals(read(text)) == [0] * 3000 + [12 * 86400]


@pytest.mark.parametrize("row", ["2023-11-17 00:00:02,1e9,5", "2023-11-17,5,5", "2023-11-17 00:00:02,,5"])
def test_a_bad_row_far_into_a_file_is_refused_with_its_line(read, row):
    with pytest.raises(InputError, match="trace:3002: "):
        read(HEADER + "2023-11-17 00:00:02,5,5\n" * 3000 + row)


def test_a_file_past_the_limit_is_refused_unread_and_a_packed_one_as_it_unpacks(read, tmp_path, monkeypatch):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(17 * 2**30)
    with pytest.raises(InputError, match="over 16 GiB"):
        read_trace(tmp_path / "sparse")
    monkeypatch.setattr("setpoint.traffic.text.MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="GiB; use a part"):
        read(gzip.compress(b" " * 2**22))


def test_a_record_that_never_ends_is_refused_at_its_limit(read, monkeypatch):
    monkeypatch.setattr("setpoint.traffic.json_records.MAX_RECORD_BYTES", 2**20)
    with pytest.raises(InputError, match="trace:3: one request or session is over 1 MiB"):
        read(JSONL + '{"note": "' + "x" * 2**23)


@pytest.mark.parametrize("times", [("0,5", "2,125"), ("2,125", "3,75")])
def test_a_decimal_comma_is_not_taken_for_thousands(read, times):
    with pytest.raises(InputError, match="decimal points"):
        read(BURST + "".join(f'"{time}",m,5,5,10,API log\n' for time in times))


def test_whole_times_in_rows_that_are_not_mooncakes_need_their_unit(read):
    rows = "".join(json.dumps({"timestamp": 30 * n, "input_length": 9, "output_length": 2}) + "\n" for n in range(9))
    with pytest.raises(InputError, match="--time-unit"):
        read(rows)
    assert read(rows, time_unit="s").requests[-1][0] == 240


def test_every_date_of_a_file_is_read_in_one_order(read):
    assert read(HEADER + "11/30/23 18:15:01,5,5\n12/1/23 18:15:01,5,5\n").requests[-1][0] == 86400
    with pytest.raises(InputError, match="day-first"):
        read(HEADER + "11.12.2023 23:59:58,5,5\n11.13.2023 00:00:02,5,5\n")
