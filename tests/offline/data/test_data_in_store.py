"""A data directory on an S3-compatible server gives the same records and messages as its local original."""

import gzip
import os
import pickle
import tempfile
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from model.errors import UserError
from model.mapping.settings import SourceSettings
from offline.data.data_directory import DataDirectory
from offline.data.normalization.columns import STREAM_SCHEMAS
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.rows import read_normalized_batches
from tests.fixtures.object_store import upload_tree
from tests.support.cli import run_tripcast
from tests.support.files import SUFFIXES, read_stream, write_rows

TS = 1_711_361_700
EVENT = {"user_id": "u", "item_id": "h", "ts": TS}
SOURCES = {"bookings": SourceSettings(stream="travel", files="exports/**/*.csv", fields={"user_id": "value.guest"})}


def write_every_format(directory):
    for suffix in SUFFIXES:
        rows = [EVENT, EVENT | {"item_id": suffix}, EVENT | {"user_id": None}]
        write_rows(directory / f"travel/action=book/place=S%C3%A3o Paulo/a{suffix}", rows)
    write_rows(directory / "travel/hive.parquet", [EVENT]).rename(directory / "travel/000000_0")
    write_rows(directory / "exports/2024/a.csv", [{"guest": "g", "item_id": "h", "ts": TS}])
    write_rows(directory / "reviewz.csv", [EVENT])
    (directory / "behaviour.csv.gz").write_bytes(gzip.compress(f"user_id,item_id,ts\nu,p,{TS}\n".encode()))
    for name in ("_SUCCESS", "empty.csv", "empty", "notes.txt"):
        (directory / "travel" / name).touch()
    items = pl.DataFrame({"item_id": list("abc"), "place": ["São Paulo", "50%", "50%"]})
    items.write_delta(directory / "items", delta_write_options={"partition_by": ["place"]})
    DeltaTable(directory / "items").delete("item_id = 'b'")


def test_every_format_reads_as_on_disk_and_messages_name_the_url(store_url, tmp_path, capsys):
    write_every_format(tmp_path)
    url, results = upload_tree(tmp_path, store_url / "my data#1"), []
    for location in (tmp_path, url):
        directory = DataDirectory(location, SOURCES)
        records = {stream: read_stream(directory, stream) for stream in ("travel", "behaviour", "items")}
        results.append((records, capsys.readouterr().err.replace(str(location), "ROOT")))
    assert results[0] == results[1]
    assert list(map(len, records.values())) == [8, 1, 2] and "a.parquet row 3" in results[1][1]


def test_a_part_is_picklable_and_its_fingerprint_follows_its_content(store_url, tmp_path):
    def list_all_parts():
        directories = [DataDirectory(location, SOURCES) for location in (tmp_path, upload_tree(tmp_path, store_url))]
        return [
            part for directory in directories for name in ("travel", "items") for part in directory.list_parts(name)
        ]

    def write_data(item_id):
        write_rows(tmp_path / "exports/a.csv", [{"guest": "g", "item_id": item_id, "ts": TS}])
        pl.DataFrame({"item_id": [item_id]}).write_delta(tmp_path / "items", mode="append")

    write_data("first")
    parts = pickle.loads(pickle.dumps(list_all_parts()))
    for part in parts[::2]:
        (batch,) = read_normalized_batches(part, FileStatistics(part.path), STREAM_SCHEMAS["travel"])
        assert [row["user_id"] for row in batch.list_objects()] == ["g"]
    assert [part.fingerprint for part in list_all_parts()] == [part.fingerprint for part in parts]
    write_data("other")
    assert {part.fingerprint for part in list_all_parts()}.isdisjoint(part.fingerprint for part in parts)


def test_a_copy_has_no_name_on_disk_and_is_closed_after_its_part(store_url, tmp_path, monkeypatch):
    for name in "abc":
        write_rows(tmp_path / f"data/travel/{name}.parquet", [EVENT])
    directory = DataDirectory(upload_tree(tmp_path / "data", store_url))
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))

    def count_copies():
        links = Path(f"/proc/{os.getpid()}/fd").iterdir()
        return len({link.readlink() for link in links if link.resolve().is_relative_to(temporary_directory)})

    counts = [(count_copies(), len(list(temporary_directory.iterdir()))) for _ in directory.read_records("travel")]
    assert counts == [(1, 0)] * 3 and count_copies() == 0


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("travel.parquet", "travel.parquet is not a readable Parquet file"),
        ("travel.csv.gz", "travel.csv.gz is not a complete gzip file"),
        ("travel/metadata/1.metadata.json", "travel is an Apache Iceberg table"),
        ("travel/_delta_log/00000000000000000000.json", "travel is not a readable Delta table"),
    ],
)
def test_an_unreadable_object_is_named_by_its_url(store_url, key, cause):
    with pytest.raises(UserError, match=f"{store_url} does not exist"):
        DataDirectory(store_url)
    (store_url / key).upload(b"neither of these formats")
    with pytest.raises(UserError, match=f"{store_url}/{cause}"):
        read_stream(DataDirectory(store_url), "travel")


def test_imports_give_the_same_records_as_on_disk(store_url, tmp_path):
    (taobao := tmp_path / "UserBehavior.csv").write_text(f"1,2,3,pv,{TS}\n")
    (fliggy := tmp_path / "history.csv").write_text(f"1,20,clk,{TS}\n")
    results = []
    for location in (tmp_path / "data", store_url):
        run_tripcast("import", "taobao", taobao, "--data", location)
        run_tripcast("import", "fliggy", fliggy, "--data", location)
        with pytest.raises(UserError, match="add --replace"):
            run_tripcast("import", "fliggy", fliggy, "--data", location)
        run_tripcast("import", "fliggy", fliggy, "--data", location, "--replace")
        results.append([read_stream(DataDirectory(location), stream) for stream in ("behaviour", "travel")])
    assert results[0] == results[1] and [event.user_id for (event,) in results[1]] == ["taobao:1", "1"]

    (store_url / "travel/.unfinished-history").upload(b"")  # as an interrupted import leaves it
    assert not DataDirectory(store_url).has_stream("travel")
    run_tripcast("import", "fliggy", fliggy, "--data", store_url)
    assert read_stream(DataDirectory(store_url), "travel") == results[0][1]
