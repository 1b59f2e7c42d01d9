"""Seeded property tests of normalizing, and fuzz tests of the parsers.

FUZZ_EXAMPLES multiplies the number of examples, for a longer run.
"""

import csv
import json
import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.errors import UserError
from model.records.codec import decode_record
from model.records.record_types import InvalidRecordError
from offline.data.data_directory import read_file
from offline.data.normalization.read_statistics import FileStatistics, ReadStatistics
from offline.data.readers import delimited, json_lines
from tests.support.files import SUFFIXES, read_with_causes, write_rows

scaled_examples = settings(max_examples=30 * int(os.environ.get("FUZZ_EXAMPLES", "1")))
suffixes = st.sampled_from(SUFFIXES)
TS = 1_711_361_700
ZONED_FORMATS = ["%Y-%m-%dT%H:%M:%S%:z", "%a %b %d %H:%M:%S %z %Y", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z"]
UTC_FORMATS = [
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y%m%d%H%M%S",
    "%B %d, %Y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%y %H:%M:%S",
]
TOKENS = [
    *(
        "0",
        "1",
        "12",
        "007",
        "2024",
        "250",
        str(TS),
        "20240325",
        "9" * 25,
        "\u0663",
        "\uff11",
        "\u00b2",
        "e+05",
        "E+99",
    ),
    *(".", ",", ":", "/", "-", "+", " ", "'", '"', "\\", "\t", "\n", "\0", "(", ")", "[", "]", "{", "}", "10:15"),
    *("Mar", "pm", "T", "Z", "UTC", "Europe/Paris", "$", "US", "€", "NaN", "inf", "NULL", "book", "true", "S", "好"),
]
NAMES = [
    *("user_id", "item_id", "ts", "Timestamp", "date", "action", "event", "type", "rating", "text", "lat", "lon"),
    *("price", "available", "deleted", "deleted_at", "updated_at", "op", "k", "near", "near_lat", "exclude", "value"),
    *("cause", "#line", "^.*$", "", 'a"b', "attributes", "attributes_json", "tripcast_received"),
]
BASE_ROWS = {
    "travel": {"user_id": "u", "item_id": "h", "ts": TS},
    "location": {"user_id": "u", "ts": TS, "lat": 1.5, "lon": 2.5},
    "reviews": {"user_id": "u", "item_id": "h", "rating": 4},
    "users": {"user_id": "u"},
    "items": {"item_id": "h"},
    "requests": {"user_id": "u"},
}
streams = st.sampled_from(list(BASE_ROWS))
texts = st.lists(st.sampled_from(TOKENS), max_size=6).map("".join)
scalars = texts | st.none() | st.booleans() | st.integers() | st.floats()
json_values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.sampled_from(NAMES), scalars, max_size=2)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def read_with_statistics(path, stream):
    """Reads on when most rows are rejected."""
    statistics = ReadStatistics()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileStatistics, "report_rejections", lambda self: None)
        return [record for chunk in read_file(path, stream, statistics) for record in chunk], statistics.files[path]


@scaled_examples
@given(
    seconds=st.lists(st.integers(10**9, TS), min_size=1, max_size=5),
    time_format=st.sampled_from([*ZONED_FORMATS, *UTC_FORMATS, 1, 10**3, 10**6, 10**9]),
    offset_minutes=st.integers(-48, 56).map(lambda quarter_hours: 15 * quarter_hours),
    suffix=suffixes,
)
def test_a_formatted_time_is_read_back(directory, seconds, time_format, offset_minutes, suffix):
    seconds = [*seconds, TS]  # its day, 25, determines the order
    zone = timezone(timedelta(minutes=offset_minutes)) if time_format in ZONED_FORMATS else UTC
    values = [
        value * time_format
        if isinstance(time_format, int)
        else datetime.fromtimestamp(value, zone).strftime(time_format)
        for value in seconds
    ]
    path = write_rows(directory / f"file{suffix}", [BASE_ROWS["travel"] | {"ts": value} for value in values])
    assert [record.ts for record in read_with_causes(path, "travel")[0]] == [value * 1000 for value in seconds]


@scaled_examples
@given(
    cents=st.lists(
        st.integers(0, 10**10) | st.integers(0, 10**5).map(lambda units: 100 * units), min_size=1, max_size=5
    ),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    template=st.sampled_from(["{}", "${}", "US${}", "{} €", "CHF {}", "{} kr."]),
    suffix=suffixes,
)
def test_a_formatted_price_is_read_back_or_rejected_as_ambiguous(directory, cents, marks, template, suffix):
    numbers = [f"{value / 100:,.2f}".removesuffix(".00").translate(str.maketrans(",.", marks)) for value in cents]
    rows = [{"item_id": str(index), "price": template.format(number)} for index, number in enumerate(numbers)]
    items, statistics = read_with_statistics(write_rows(directory / f"file{suffix}", rows), "items")
    assert all(item.price == cents[int(item.item_id)] / 100 for item in items)
    if len(items) < len(rows):
        assert template == "{}" and not any(value % 100 for value in cents)
        assert all("could be thousands or decimals" in cause for _, cause in statistics.examples)


@scaled_examples
@given(
    number=st.integers(0, 10**15) | st.integers(5, 12).map(lambda exponent: 10**exponent),
    template=st.sampled_from(["{}", "{:.5E}", "{:.2E}", "{:.15g}", "{:.16e}"]),
    suffix=suffixes,
)
def test_a_formatted_id_is_read_back_or_rejected(directory, number, template, suffix):
    path = write_rows(directory / f"file{suffix}", [{"user_id": template.format(number)}])
    users, statistics = read_with_statistics(path, "users")
    assert users or "was rounded" in statistics.examples[0][1]
    assert [user.user_id for user in users] in ([str(number)], [])


@scaled_examples
@given(
    cells=st.lists(st.text('ab,;"\\\n 好', max_size=8), min_size=1, max_size=40),
    is_escaped=st.booleans(),
    delimiter=st.sampled_from(",;\t"),
)
def test_text_is_read_back_under_either_quoting_convention(directory, cells, is_escaped, delimiter):
    expected = ['a "b" c', *(f"<{cell}>" for cell in cells)]
    options = {"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL} if is_escaped else {}
    with (directory / "file.csv").open("w", newline="") as file:
        rows = [("user_id", "item_id", "rating", "text"), *(("u", "h", 4, text) for text in expected)]
        csv.writer(file, delimiter=delimiter, **options).writerows(rows)
    assert [review.text for review in read_with_causes(directory / "file.csv", "reviews")[0]] == expected


@scaled_examples
@given(stream=streams, data=st.data())
def test_a_json_line_with_plain_values_gives_the_record_that_a_topic_gives(directory, stream, data):
    names = st.sampled_from(["action", "event", "type", "deleted", "__deleted", "op", "place", "note", "attributes"])
    values = st.sampled_from(["book", "d", "true", "x", None, 1, ["a"], {"a": 1}])
    extras = data.draw(st.lists(st.dictionaries(names, values, max_size=2), min_size=1, max_size=4))
    # The plain rows keep a column of any name from being detected as the action.
    rows, expected = [BASE_ROWS[stream] | extra for extra in [*extras, *[{}] * len(extras)]], []
    for row in rows:
        with suppress(InvalidRecordError):
            expected.append(decode_record(stream, json.dumps(row).encode(), int(time.time() * 1000)))
    records, _ = read_with_statistics(write_rows(directory / "file.jsonl", rows), stream)
    assert records == expected


@scaled_examples
@given(stream=streams, data=st.data(), suffix=suffixes, chunk_characters=st.sampled_from([1, 1 << 20]))
def test_fuzzed_values_are_accepted_or_counted_as_rejected(directory, stream, data, suffix, chunk_characters):
    names = data.draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3))
    values = json_values if suffix == ".jsonl" else texts
    extras = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, values)), min_size=1, max_size=4))
    rows = [BASE_ROWS[stream] | extra for extra in extras]
    path = write_rows(directory / f"file{suffix}", rows)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_lines, "CHUNK_CHARACTERS", chunk_characters)
            records, statistics = read_with_statistics(path, stream)
    except UserError as error:
        assert str(path) in str(error) and "not a readable" not in str(error)
    else:
        # A blank CSV row is no row, and a quoted row that encloses others counts each of its lines.
        assert len(records) + statistics.rejected_count == len(rows) or suffix == ".csv"
        assert len(records) == statistics.accepted_count <= len(rows)


@scaled_examples
@given(
    edits=st.lists(st.tuples(st.integers(0, 200), st.sampled_from(['"', '\\"', '""', "\\", ",", " "])), max_size=4),
    chunk_characters=st.sampled_from([1, 1 << 20]),
)
def test_fuzzed_quotes_never_lose_a_row_silently(directory, edits, chunk_characters):
    cells = ["good room"] * 40
    for position, token in edits:
        row_index, offset = 20 + position % 20, position // 20
        cells[row_index] = cells[row_index][:offset] + token + cells[row_index][offset:]
    lines = [f"u{index},h,4,{cell}\n" for index, cell in enumerate(cells)]
    (directory / "file.csv").write_text("user_id,item_id,rating,text\n" + "".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "CHUNK_CHARACTERS", chunk_characters)
        reviews, statistics = read_with_statistics(directory / "file.csv", "reviews")
    assert len(reviews) + statistics.rejected_count == len(cells)
    assert all(review.text == "good room" for review in reviews if cells[int(review.user_id[1:])] == "good room")


@pytest.mark.parametrize("stream", BASE_ROWS)
@pytest.mark.parametrize("value", [b"1e999", b'"\xff"', b'"\\ud800"', b"[" * 5000 + b"]" * 5000], ids=range(4))
def test_a_json_value_that_cannot_be_parsed_rejects_only_its_row(directory, monkeypatch, stream, value):
    monkeypatch.setattr(json_lines, "CHUNK_CHARACTERS", 1)
    template = json.dumps(BASE_ROWS[stream] | {"ts": "?"}).replace("user_id", "userId").encode() + b"\n"
    (directory / "file.jsonl").write_bytes(b"".join(template.replace(b'"?"', ts) for ts in (b"1e9", value, b"1e9")))
    records, causes = read_with_causes(directory / "file.jsonl", stream)
    assert (len(records), len(causes)) == (2, 1)


@scaled_examples
@given(suffix=suffixes, edits=st.lists(st.tuples(st.integers(0, 2000), st.binary(max_size=2)), min_size=1, max_size=3))
def test_a_corrupt_file_gives_records_or_an_error_that_names_it(directory, suffix, edits):
    rows = [{"item_id": "h", "title": 'a "b",\nc', "price": "$1,250.50", "ts": "25 Mar 2024 10:15"}] * 3
    path = write_rows(directory / f"file{suffix}", rows)
    content = bytearray(path.read_bytes())
    for position, replacement in edits:
        content[position % len(content) : position % len(content) + 1] = replacement
    path.write_bytes(content)
    try:
        items, statistics = read_with_statistics(path, "items")
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert len(items) == statistics.accepted_count
