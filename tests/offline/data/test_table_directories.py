"""Hive partitions, Delta tables, and the table formats that are refused."""

import base64
import json
import struct

import polars as pl
import pytest
from deltalake import DeltaTable

from model.errors import UserError
from model.records.record_types import Item, Request, Travel, User
from offline.data.data_directory import DataDirectory
from tests.support.files import SUFFIXES, read_stream, write_rows

TS = 1_711_361_700
EVENT = {"user_id": "u", "item_id": "h", "ts": TS}


def read_records(directory, stream="travel"):
    return read_stream(DataDirectory(directory), stream)


def write_delta_log(table, fields, add, protocol):
    """A table of one commit, with a feature that deltalake reads but does not write."""
    columns = [{"name": name, "type": "string", "nullable": True, "metadata": fields[name]} for name in fields]
    metadata = {
        "id": "table",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": columns}),
        "partitionColumns": protocol.pop("partitionColumns", []),
        "configuration": protocol.pop("configuration", {}),
    }
    file = {"path": "a.parquet", "partitionValues": {}, "size": 1, "modificationTime": 1, "dataChange": True} | add
    (table / "_delta_log").mkdir(parents=True)
    actions = [{"protocol": protocol}, {"metaData": metadata}, {"add": file}]
    (table / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_hive_partitions_supply_their_columns(tmp_path, suffix, capsys):
    directory = tmp_path / "action=fav"  # above the data, and so no partition
    write_rows(directory / f"travel/year=2024/Event_Type=book/a{suffix}", [EVENT])
    write_rows(directory / f"travel/year=2025/action=__HIVE_DEFAULT_PARTITION__/a{suffix}", [EVENT])
    write_rows(directory / f"travel/year=2026/action=book/a{suffix}", [EVENT | {"Action": "cart"}])
    write_rows(directory / f"travel/year=2027/user_id=007/ts=2024-03-25 10%3A15/a{suffix}", [{"item_id": "h"}])
    write_rows(directory / f"items/place=S%C3%A3o Paulo/chain=a%2Fb/a{suffix}", [{"item_id": "h", "title": "Inn"}])
    write_rows(directory / f"users/__deleted=true/a{suffix}", [{"user_id": "u"}])
    write_rows(directory / f"requests/day=1/k=5/a{suffix}", [{"user_id": "u"}])
    expected = [*(Travel("u", "h", TS, action) for action in ("book", "click", "cart")), Travel("007", "h", TS)]
    assert read_records(directory) == expected
    assert read_records(directory, "items") == [Item("h", title="Inn", place="São Paulo", attributes={"chain": "a/b"})]
    assert read_records(directory, "users") == [User("u", deleted=True)]
    assert read_records(directory, "requests") == [Request("u", k=5)]
    assert capsys.readouterr().err == ""


def test_a_delta_table_gives_only_its_current_rows(tmp_path):
    table = tmp_path / "travel" / "my table"
    rows = pl.DataFrame([EVENT | {"action": "book", "item_id": item_id} for item_id in ("kept", "deleted")])
    rows.write_delta(table, delta_write_options={"partition_by": ["action"]})
    DeltaTable(table).delete("item_id = 'deleted'")
    DeltaTable(table).create_checkpoint()
    (table / "_delta_log" / f"{0:020}.json").unlink()
    write_rows(table / "uncommitted.parquet", [EVENT])
    assert read_records(tmp_path) == [Travel("u", "kept", TS, "book")]


def test_appended_delta_rows_come_last_and_may_add_columns(tmp_path):
    for row in ({"price": 80.0}, {"price": 90.0}, {"price": 70.0, "place": "Oslo"}):
        pl.DataFrame([{"item_id": "h"} | row]).write_delta(
            tmp_path / "items", mode="append", delta_write_options={"schema_mode": "merge"}
        )
    assert read_records(tmp_path, "items") == [
        Item("h", price=80),
        Item("h", price=90),
        Item("h", None, None, None, "Oslo", price=70),
    ]


def test_a_deletion_vector_removes_its_rows(tmp_path):
    table = tmp_path / "my data" / "items"
    write_rows(table / "a.parquet", [{"item_id": item_id} for item_id in "abcd"])
    # The protocol's magic number, then one Roaring bitmap with one container, of the row indices 0 and 2.
    bitmap = struct.pack("<IQIIIHHIHH", 1_681_511_377, 1, 0, 12_346, 1, 0, 1, 16, 0, 2)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap).decode(),
        "sizeInBytes": 36,
        "cardinality": 2,
    }
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    add = {"deletionVector": vector, "stats": '{"numRecords": 4}'}
    write_delta_log(table, {"item_id": {}}, add, {"minReaderVersion": 3, "minWriterVersion": 7} | features)
    assert read_records(table.parent, "items") == [Item("b"), Item("d")]


def test_mapped_delta_columns_get_their_current_names(tmp_path):
    write_rows(tmp_path / "items/a.parquet", [{"col-1": "h", "col-3": "dropped"}])
    fields = {
        name: {"delta.columnMapping.id": index, "delta.columnMapping.physicalName": f"col-{index}"}
        for index, name in enumerate(("item_id", "place"), 1)
    }
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5, "partitionColumns": ["place"]}
    protocol["configuration"] = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "3"}
    write_delta_log(tmp_path / "items", fields, {"partitionValues": {"col-2": "Oslo"}}, protocol)
    assert read_records(tmp_path, "items") == [Item("h", place="Oslo")]


@pytest.mark.parametrize(
    ("protocol", "cause"),
    [
        ({"minReaderVersion": 1, "minWriterVersion": 2}, "lists .*a.parquet, which is not a local file"),
        ({"minReaderVersion": "one"}, "not a readable Delta table"),
    ],
)
def test_a_damaged_delta_table_is_an_error(tmp_path, protocol, cause):
    write_delta_log(tmp_path / "items", {"item_id": {}}, {}, protocol)
    with pytest.raises(UserError, match=cause):
        read_records(tmp_path, "items")


def test_a_delta_table_with_an_unknown_reader_feature_is_an_error(tmp_path):
    write_rows(tmp_path / "items/a.parquet", [{"item_id": "h"}])
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["novel"], "writerFeatures": ["novel"]}
    write_delta_log(tmp_path / "items", {"item_id": {}}, {}, protocol)
    with pytest.raises(UserError, match="not a readable Delta table.*novel"):
        read_records(tmp_path, "items")


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
def test_other_table_formats_are_refused_by_name(tmp_path, marker, table_format):
    write_rows(tmp_path / "travel/data/a.parquet", [EVENT])
    (tmp_path / "travel" / marker).parent.mkdir()
    (tmp_path / "travel" / marker).touch()
    with pytest.raises(UserError, match=f"travel is an Apache {table_format} table"):
        read_records(tmp_path)
