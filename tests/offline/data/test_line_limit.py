"""Text files with lines that are too long to hold in memory."""

import gzip
import tracemalloc

import pytest

from model.errors import UserError
from offline.data.data_directory import read_file
from offline.data.normalization.read_statistics import ReadStatistics
from offline.data.readers import text

LIMIT = 4 << 20
CSV_HEADER = "user_id,item_id,ts,notes\n"


def format_row(file_name, user_id):
    if ".csv" in file_name:
        return f"{user_id},a,1700000000,\n"
    return f'{{"user_id": "{user_id}", "item_id": "a", "ts": 1700000000}}\n'


def write_file(path, *parts):
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        file.writelines(parts)
    return path


def read_user_ids(path):
    statistics = ReadStatistics()
    user_ids = [record.user_id for chunk in read_file(path, "travel", statistics) for record in chunk]
    return user_ids, dict(statistics.files[path].examples)


@pytest.mark.parametrize("file_name", ["travel.jsonl", "travel.jsonl.gz", "travel.csv", "travel.csv.gz"])
@pytest.mark.parametrize("leading_row_count", [1, 40])  # within and beyond the lines that are searched for a header
@pytest.mark.slow
def test_an_overlong_line_is_rejected_in_bounded_memory_and_the_others_are_read(tmp_path, file_name, leading_row_count):
    leading_lines = [CSV_HEADER] * (".csv" in file_name) + [format_row(file_name, "before")] * leading_row_count
    trailing_lines = [format_row(file_name, user_id) for user_id in ("after", "", "after")]
    path = write_file(tmp_path / file_name, *leading_lines, *["x" * LIMIT] * 25, "\n", *trailing_lines)
    tracemalloc.start()
    try:
        user_ids, rejections = read_user_ids(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert user_ids == ["before"] * leading_row_count + ["after"] * 2
    assert list(rejections) == [len(leading_lines) + 1, len(leading_lines) + 3]
    assert rejections[len(leading_lines) + 1] == "the line has more than 4,194,304 characters"
    assert peak_bytes < 16 * LIMIT


@pytest.mark.parametrize(("excess", "expected"), [(0, ["a", "long", "b"]), (1, ["a", "b"])])
def test_the_limit_is_exact(tmp_path, excess, expected):
    line = "long,a,1700000000,".ljust(LIMIT + excess)
    rows = format_row(".csv", "a"), line, "\r\n", format_row(".csv", "b")
    assert read_user_ids(write_file(tmp_path / "travel.csv", CSV_HEADER, *rows))[0] == expected


def test_a_quoted_row_that_contains_an_overlong_line_is_rejected_entirely(tmp_path):
    rows = format_row(".csv", "a"), 'long,a,1700000000,"one\n', "x" * (LIMIT + 1), '\nthree"\n', format_row(".csv", "b")
    user_ids, rejections = read_user_ids(write_file(tmp_path / "travel.csv", CSV_HEADER, *rows))
    assert (user_ids, list(rejections)) == (["a", "b"], [4])


@pytest.mark.parametrize(
    ("file_name", "parts", "message"),
    [
        ("travel.csv", [CSV_HEADER, 'u,a,1,"', "x" * LIMIT, '\nend"\n'], "line 2: .* and an unpaired quote"),
        ("travel.csv", [CSV_HEADER, *[f'"{"x" * 1000}\n",'] * 10_000, "\n"], "line 2: a quote .* is never closed"),
        ("travel.csv", ["x" * (LIMIT + 1), "\nu,a,1\n"], "line 1: .* and no other line is a header"),
        ("travel.csv", ["x" * (LIMIT + 1)], "line 1: the line has more than 4,194,304 characters"),
        ("travel.jsonl", ["[{", "x" * LIMIT], "is one JSON array"),
        ("travel.jsonl.gz", ["x" * LIMIT] * 4, "line 1: .* and no end within 12,582,912"),
    ],
)
def test_a_file_whose_next_row_cannot_be_found_is_an_error(tmp_path, monkeypatch, file_name, parts, message):
    monkeypatch.setattr(text, "MAX_SKIPPED_CHARACTERS", 3 * LIMIT)
    with pytest.raises(UserError, match=message):
        read_user_ids(write_file(tmp_path / file_name, *parts))
