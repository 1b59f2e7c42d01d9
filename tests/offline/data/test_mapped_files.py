"""Files that are read through a source's mapping."""

import re
import tomllib
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from model.errors import UserError
from model.mapping.settings import SourceSettings
from model.mapping.text_formats import SNOWPLOW_COLUMNS
from model.records.record_types import Behaviour, Item, Travel
from offline.data.data_directory import DataDirectory
from tests.support.files import SUFFIXES, read_stream, write_rows
from tripcast.cli import app

TS = 1_711_361_700
DOCS_PAGE = Path(__file__).parents[3] / "docs" / "data.md"


def open_directory(path, **sources):
    return DataDirectory(path, {name: SourceSettings(**settings) for name, settings in sources.items()})


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_documented_mapping_reads_every_format(tmp_path, suffix, capsys):
    (example,) = re.findall(r"```toml\n(.*?)```", DOCS_PAGE.read_text(), re.DOTALL)
    row = {"Guest": "u", "Hotel No": "h", "Day": "25/03/2024", "Time": "10:15", "Channel": "web"}
    rows = [row | {"Step": step} for step in ("Confirmed", "Saved", "Searched", "Cancelled")]
    write_rows(tmp_path / f"exports/bookings-1{suffix}", [*rows, rows[0] | {"Channel": "test"}])
    directory = open_directory(tmp_path, **tomllib.loads(example)["sources"])
    assert read_stream(directory, "travel") == [Travel("u", "h", TS, "book"), Travel("u", "h", TS, "fav")]
    stderr = capsys.readouterr().err
    assert "source bookings: action 'Cancelled' is not one of" in stderr
    assert "source bookings: 2 records read, 2 skipped" in stderr


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_a_preset_expands_one_file_into_two_streams_and_replaces_its_native_reading(tmp_path, suffix):
    products = [{"product_id": "a", "category": "ski"}, {"product_id": "b", "category": "ski"}]
    order = {"type": "track", "event": "Order Completed", "userId": "u", "timestamp": "2024-03-25T10:15:00Z"}
    write_rows(tmp_path / f"travel/day=1/a{suffix}", [order | {"properties": {"products": products}}])
    source = {"preset": "segment", "files": "travel"}
    directory = open_directory(tmp_path, shop=source | {"stream": "behaviour"}, site=source | {"stream": "travel"})
    assert read_stream(directory, "behaviour") == [Behaviour("u", item_id, TS, "buy", "ski") for item_id in "ab"]
    assert read_stream(directory, "travel") == [Travel("u", item_id, TS, "book") for item_id in "ab"]
    assert directory.statistics.accepted_count == 4


def test_typed_values_inside_structs_are_normalized(tmp_path):
    hotel = {"id": bytes(range(16)), "rate": Decimal("99.50"), "seen": datetime.fromtimestamp(TS, UTC)}
    write_rows(tmp_path / "hotels.parquet", [{"hotel": hotel}])
    fields = {"item_id": "value.hotel.id", "price": "value.hotel.rate", "ts": "value.hotel.seen"}
    directory = open_directory(tmp_path, hotels={"stream": "items", "files": "*.parquet", "fields": fields})
    assert read_stream(directory, "items") == [Item("00010203-0405-0607-0809-0a0b0c0d0e0f", TS, price=99.5)]


def test_the_format_of_a_source_applies_to_text_files_with_other_names(tmp_path):
    (tmp_path / "shop.log").write_text(f"1,2,3,pv,{TS}\n")
    event = {"event": "transaction_item", "user_id": "u", "ti_sku": "a", "derived_tstamp": "2024-03-25 10:15:00.000"}
    (tmp_path / "enriched.tsv").write_text("\t".join(event.get(name, "") for name in SNOWPLOW_COLUMNS) + "\n")
    directory = open_directory(
        tmp_path,
        shop={"stream": "behaviour", "preset": "taobao", "files": "*.log"},
        site={"stream": "travel", "preset": "snowplow", "files": "*.tsv"},
    )
    assert read_stream(directory, "behaviour") == [Behaviour("1", "2", TS, "view", "3")]
    assert read_stream(directory, "travel") == [Travel("u", "a", TS, "book")]


def test_a_source_leaves_the_archive_in_its_directory_unmapped(tmp_path):
    write_rows(tmp_path / "items/2024-03-25.archive-00000001.parquet", [{"item_id": "archived"}])
    write_rows(tmp_path / "items/export.csv", [{"id": "mapped"}])
    source = {"stream": "items", "files": "items", "fields": {"item_id": "value.id"}}
    assert read_stream(open_directory(tmp_path, hotels=source), "items") == [Item("archived"), Item("mapped")]


def test_a_glob_inside_a_delta_table_reads_it_through_its_log(tmp_path):
    for item_id in ("old", "new"):
        pl.DataFrame({"id": [item_id]}).write_delta(tmp_path / "hotels", mode="overwrite")
    source = {"stream": "items", "files": "**/*.parquet", "fields": {"item_id": "value.id"}}
    assert read_stream(open_directory(tmp_path, hotels=source), "items") == [Item("new")]


def test_a_glob_that_matches_nothing_causes_a_warning_and_an_absolute_one_an_error(tmp_path, capsys):
    assert not open_directory(tmp_path, hotels={"stream": "items", "files": "*.csv"}).has_stream("items")
    assert "source hotels: no file in" in capsys.readouterr().err
    with pytest.raises(UserError, match="sources.hotels.files"):
        open_directory(tmp_path, hotels={"stream": "items", "files": str(tmp_path)})


def test_recommend_reads_mapped_files_as_it_reads_native_ones(tmp_path):
    release = Path(__file__).parents[2] / "release-0.1.0"
    item_id = read_stream(DataDirectory(release / "archive"), "travel")[0].item_id
    write_rows(tmp_path / "native/travel.csv", [{"user_id": "u", "item_id": item_id, "ts": TS, "action": "book"}])
    write_rows(tmp_path / "mapped/stays.csv", [{"user_id": "u", "hotel": item_id, "ts": TS}])
    (tmp_path / "empty").mkdir()
    write_rows(tmp_path / "requests.jsonl", [{"user_id": "u", "k": 500}])
    (tmp_path / "tripcast.toml").write_text(
        '[sources.stays]\nstream = "travel"\nfiles = "stays.csv"\n'
        'fields.item_id = "value.hotel"\nconstants.action = "book"\n'
    )
    options = ("--models", release / "models", "--requests", tmp_path / "requests.jsonl", "--out", tmp_path / "out")
    lists = {}
    for name in ("native", "mapped", "empty"):
        arguments = ("recommend", *options, "--data", tmp_path / name, "--config", tmp_path / "tripcast.toml")
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        lists[name] = (tmp_path / "out").read_text()
    assert lists["mapped"] == lists["native"] != lists["empty"]
