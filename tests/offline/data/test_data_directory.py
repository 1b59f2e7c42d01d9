"""Data directories: layouts, typed files, and the statistics of rejected rows."""

import bz2
import gzip
import json
import lzma
from compression import zstd
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from model.errors import UserError
from model.records.record_types import Item, Near, Travel, User
from offline.data.data_directory import DataDirectory, read_file, read_pairs
from offline.data.normalization import read_statistics
from offline.data.readers import parquet

TS = 1_711_361_700
EVENTS = [{"user_id": "007", "item_id": "a", "ts": TS}, {"user_id": "7", "item_id": "b", "ts": TS + 1}]
RECORDS = [Travel(**event) for event in EVENTS]


def write_events(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pl.DataFrame(events)
    if path.suffix in (".parquet", ""):
        return table.write_parquet(path)
    text = (table.write_csv() if ".csv" in path.name.lower() else table.write_ndjson()).encode()
    codec = {".gz": gzip, ".zst": zstd, ".bz2": bz2, ".xz": lzma}.get(path.suffix)
    return path.write_bytes(codec.compress(text) if codec else text)


def read_records(directory, stream="travel"):
    return [record for chunk in DataDirectory(directory).read_records(stream) for record in chunk]


@pytest.mark.parametrize(
    "name",
    [
        "travel.parquet",
        "travel.csv",
        "travel.jsonl",
        "travel.csv.gz",
        "travel.jsonl.gz",
        "travel.csv.zst",
        "travel.jsonl.bz2",
        "travel.jsonl.xz",
        "travel/000000_0",
        "Travel.CSV",
        "travel/[1].parquet",
    ],
)
def test_every_layout_gives_the_same_records(tmp_path, name):
    write_events(tmp_path / name, EVENTS)
    assert read_records(tmp_path) == RECORDS
    assert not DataDirectory(tmp_path).has_stream("behaviour")


def test_part_files_of_mixed_formats_are_read_and_hidden_ones_are_skipped(tmp_path, capsys):
    write_events(tmp_path / "travel/day=1/a.csv", EVENTS[:1])
    write_events(tmp_path / "travel/day=2/b.parquet", EVENTS[1:])
    write_events(tmp_path / "travel/.half-written.parquet", EVENTS)
    write_events(tmp_path / "recommendations/day.parquet", EVENTS)
    (tmp_path / "travel/_SUCCESS").touch()
    assert read_records(tmp_path) == RECORDS
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read(tmp_path, indent):
    events = [event | {"action": float("nan")} for event in EVENTS]
    (tmp_path / "travel.json").write_text(json.dumps(events, indent=indent))
    assert read_records(tmp_path) == RECORDS


def test_misnamed_and_unsupported_files_cause_a_warning(tmp_path, capsys):
    write_events(tmp_path / "behavior.csv", EVENTS)
    (tmp_path / "items.xlsx").touch()
    DataDirectory(tmp_path)
    warnings = capsys.readouterr().err
    assert "name it behaviour.csv" in warnings
    assert "items.xlsx is not read" in warnings


def test_parquet_is_read_in_chunks_and_rejections_name_the_row(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 4)
    write_events(
        tmp_path / "travel.parquet",
        [{"user_id": index, "item_id": 1, "ts": -1 if index == 6 else TS} for index in range(10)],
    )
    assert [len(chunk) for chunk in DataDirectory(tmp_path).read_records("travel")] == [4, 3, 2]
    assert "travel.parquet row 7: ts is before 1970" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("timestamp", "expected_ms"),
    [
        (datetime(2024, 3, 25, 10, 15, 0, 123_000), TS * 1000 + 123),
        (datetime(2024, 3, 25, 18, 15, tzinfo=ZoneInfo("Asia/Shanghai")), TS * 1000),
        (datetime(1970, 1, 1, 0, 0, 5, 1000, tzinfo=UTC), 5001),
        (date(2024, 3, 25), 1_711_324_800_000),
        (TS * 1000 + 5, TS * 1000 + 5),
        (float(TS), TS * 1000),
    ],
)
def test_parquet_timestamps_of_any_type_are_converted(tmp_path, timestamp, expected_ms):
    write_events(tmp_path / "travel.parquet", {"user_id": ["u"], "item_id": ["a"], "ts": [timestamp]})
    assert read_records(tmp_path)[0].ts == expected_ms


def test_float_ids_are_rejected_unless_they_are_exact_integers(tmp_path):
    ids = [7.0, 8.0, 9.0, 10.0, 7.5, float("nan"), 2.0**60]
    write_events(tmp_path / "travel.parquet", {"user_id": ids, "item_id": ["a"] * 7, "ts": [TS] * 7})
    assert [record.user_id for record in read_records(tmp_path)] == ["7", "8", "9", "10"]


def test_parquet_types_without_a_json_equivalent_are_converted(tmp_path):
    table = {
        "item_id": [Decimal("12345678901234567890")],
        "topic": pl.Series(["hotel"], dtype=pl.Categorical),
        "price": [Decimal("99.50")],
        "lat": [float("nan")],
        "opened": [date(2020, 1, 2)],
        "tags": [[b"spa", b"pool"]],
        "__index_level_0__": [3],
    }
    write_events(tmp_path / "items.parquet", table)
    attributes = {"opened": "2020-01-02", "tags": ["spa", "pool"]}
    assert read_records(tmp_path, "items") == [
        Item("12345678901234567890", topic="hotel", price=99.5, attributes=attributes)
    ]


def test_parquet_text_is_not_normalized(tmp_path):
    table = {"user_id": ["7.0", "null", " x"], "attributes_json": ['{"age": 3, "a": {"b": "}"}}', "{}", None]}
    write_events(tmp_path / "users.parquet", table)
    assert read_records(tmp_path, "users") == [
        User("7.0", attributes={"age": 3, "a": {"b": "}"}}),
        User("null"),
        User(" x"),
    ]


def test_parquet_requests_keep_their_nesting(tmp_path):
    write_events(
        tmp_path / "requests.parquet", [{"user_id": 1, "near": {"lat": 1.5, "lon": 2.0, "km": 3}, "exclude": [4]}]
    )
    (request,) = read_records(tmp_path, "requests")
    assert (request.near, request.exclude) == (Near(1.5, 2, 3), ["4"])


def test_an_archive_from_a_newer_version_is_rejected(tmp_path):
    pl.DataFrame(EVENTS).write_parquet(tmp_path / "travel.parquet", metadata={"tripcast.archive": "3"})
    with pytest.raises(UserError, match="newer Tripcast"):
        read_records(tmp_path)


def test_rejected_lines_are_counted_and_reported_and_the_others_are_read(tmp_path, capsys):
    valid_line = json.dumps(EVENTS[0]).encode()
    lines = [
        b"\xef\xbb\xbf" + valid_line,
        b"",
        b"{oops",
        valid_line,
        b'{"user_id": "\xff", "item_id": 1, "ts": 5}',
        valid_line,
    ]
    (tmp_path / "travel.jsonl").write_bytes(b"\r\n".join(lines))
    directory = DataDirectory(tmp_path)
    for _ in range(2):
        assert sum(map(len, directory.read_records("travel"))) == 3
    assert (directory.statistics.accepted_count, directory.statistics.rejected_count) == (3, 2)
    stderr = capsys.readouterr().err
    assert all(text in stderr for text in ("refused 2 of 5 rows", "travel.jsonl line 3: not valid JSON", "line 5:"))


def test_a_file_with_a_majority_of_rejected_rows_is_an_error(tmp_path):
    write_events(
        tmp_path / "travel.csv", [event | {"action": "x"} for event in EVENTS] + [EVENTS[0] | {"action": "book"}]
    )
    with pytest.raises(UserError, match=r"travel.csv line 2: action 'x'.*refused: 2 of 3 rows"):
        read_records(tmp_path)


def test_reading_fails_early_if_all_leading_rows_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 10)
    monkeypatch.setattr(read_statistics, "MAX_LEADING_REJECTED_ROWS", 20)
    write_events(tmp_path / "travel.parquet", [EVENTS[0] | {"ts": -1}] * 100)
    with pytest.raises(UserError, match="20 of 20 rows"):
        read_records(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("travel.parquet", b"user_id,item_id,ts\n", "not a readable Parquet file"),
        ("travel.parquet", b"", "not a readable Parquet file"),
        ("travel.csv.gz", b"user_id,item_id,ts\n", "not a complete gzip file"),
        ("travel.jsonl.gz", gzip.compress(b"{}\n" * 99)[:-9], "not a complete gzip file"),
        ("travel.csv", "user_id,item_id,ts\nZoë,a,5\n".encode("cp1252"), "not UTF-8"),
        ("travel.csv", "user_id,item_id,ts\n".encode("utf-16"), "not UTF-8"),
        ("travel.json", json.dumps(EVENTS).encode()[:-1], "one JSON array, but not valid JSON"),
        ("travel.json", json.dumps(EVENTS[0], indent=1).encode(), "indented JSON"),
        ("travel.jsonl", json.dumps(EVENTS[0]).encode("utf-16"), "not UTF-8"),
        ("travel.csv.zst", b"user_id,item_id,ts\n", "not a complete Zstandard file"),
        ("travel.csv.bz2", b"user_id,item_id,ts\n", "not a complete bzip2 file"),
        ("travel.xlsx", b"PK", "cannot tell the format"),
        ("travel.csv", None, "there is no file"),
    ],
)
def test_an_unreadable_file_gives_a_one_line_error_with_its_name_and_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause) as error:
        list(read_file(tmp_path / name, "travel"))
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_a_missing_directory_is_an_error(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        DataDirectory(tmp_path / "nowhere")


def test_pairs_get_string_ids_and_keep_their_other_fields(tmp_path):
    lines = ['{"user_id": 7, "item_id": "007", "note": [1]}', '{"user_id": 7}', '{"user_id": "a", "item_id": "b"}']
    (tmp_path / "pairs.jsonl").write_text("\n".join(lines))
    assert list(read_pairs(tmp_path / "pairs.jsonl")) == [
        {"user_id": "7", "item_id": "007", "note": [1]},
        {"user_id": "a", "item_id": "b"},
    ]
