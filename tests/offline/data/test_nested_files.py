"""Requests and campaigns, whose fields hold filters and lists, read the same from every format."""

import csv
import json
from datetime import date

import polars as pl
import pytest

from model.records.record_types import Campaign, Request
from offline.data.data_directory import DataDirectory, read_file

FILTERS = [
    {"and": [{"field": "stars", "gte": 4}, {"not": {"field": "brand", "eq": 'a "b", c'}}]},
    {"field": "airport", "in": ["LIS", "OPO"]},
]
ROWS = {
    "requests": [
        {"user_id": "a", "filter": FILTERS[0], "placement": "home", "page": 2, "fields": ["title", "rooms.beds"]},
        {"user_id": "b", "filter": FILTERS[1], "include": ["007", "x,y"]},
        {"user_id": "c", "include": []},
    ],
    "campaigns": [
        {"campaign_id": "007", "version": 2, "action": "pin", "filter": FILTERS[0], "position": 3, "count": 2},
        {"campaign_id": "b", "ts": 1_750_000_000, "action": "boost", "filter": FILTERS[1], "weight": 0.5}
        | {"audience": {"field": "tier", "eq": "gold"}, "start": "2027-03-01", "end": "2027-04-01"}
        | {"placements": ["home", "email"]},
        {"campaign_id": "c", "version": 0, "deleted": True},
    ],
}


def write_rows(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":  # a filter is a struct with the members of all rows
        pl.DataFrame(rows).write_parquet(path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            for row in rows:
                writer.writerow(row | {name: json.dumps(row[name]) for name in row if type(row[name]) in (dict, list)})


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(("stream", "record_type"), [("requests", Request), ("campaigns", Campaign)])
def test_every_format_gives_the_same_records(tmp_path, capsys, stream, record_type, suffix):
    write_rows(tmp_path / f"{stream}.{suffix}", ROWS[stream])
    assert list(DataDirectory(tmp_path).iterate_records(stream)) == [record_type(**row) for row in ROWS[stream]]
    assert capsys.readouterr().err == ""


def test_a_spreadsheet_s_campaigns_are_normalized_and_a_malformed_filter_is_located(tmp_path, capsys):
    (tmp_path / "campaigns.csv").write_text(
        "Campaign ID;Version;Action;Filter;Start;End;Placements;Weight;Position\n"
        'a;1.0;Boost;"{""field"": ""x"", ""eq"": 1}";25/02/2027;20270301;home|email;1,5;\n'
        'b;1.0;pin;"{""field"": ""x"", ""eq"": 1}";;;;;2.0\n'
        'c;1.0;block;"{""field"": ""x"", ""like"": 1}";;;;;\n'
    )
    ((boost, pin),) = read_file(tmp_path / "campaigns.csv", "campaigns")
    expected = {"start": "2027-02-25", "end": "2027-03-01", "placements": ["home", "email"], "weight": 1.5}
    assert boost == Campaign("a", 1, action="boost", filter={"field": "x", "eq": 1}, **expected)
    assert pin.position == 2
    assert "line 4: filter.like is not an operator" in capsys.readouterr().err


def test_a_parquet_file_may_hold_filters_as_text_and_dates_as_dates(tmp_path):
    rows = {"campaign_id": [7], "version": [1], "action": ["block"], "end": [date(2027, 3, 1)]}
    pl.DataFrame(rows | {"filter": [json.dumps(FILTERS[0])]}).write_parquet(tmp_path / "campaigns.parquet")
    expected = Campaign("7", 1, action="block", filter=FILTERS[0], end="2027-03-01")
    assert list(DataDirectory(tmp_path).iterate_records("campaigns")) == [expected]
