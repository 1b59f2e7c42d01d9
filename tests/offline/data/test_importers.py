"""`tripcast import` on the public Taobao and Fliggy layouts."""

import gzip

import pytest
from typer.testing import CliRunner

from model.errors import UserError
from model.records.record_types import Behaviour, Item, Travel, User
from offline.data import importers
from offline.data.data_directory import DataDirectory
from offline.data.readers import delimited
from tripcast.commands.importing import app

TS = 1_511_544_070


def run_import(*arguments):
    return CliRunner().invoke(app, ["import", *map(str, arguments)], catch_exceptions=False)


def read_records(directory, stream):
    return [record for chunk in DataDirectory(directory).read_records(stream) for record in chunk]


def test_taobao_rows_are_imported_or_rejected_with_their_line_number(tmp_path):
    source = tmp_path / "UserBehavior.csv"
    source.write_text(f"1,2,3,pv,{TS}\n1,2,3,pv,-5\n4,5,6,buy,{TS}\n7,8,9,cart,{TS}\n1,2,3,pv,4122867355\n1,2,3,pv")
    result = run_import("taobao", source, "--data", tmp_path / "data")
    assert "6 rows read, 3 imported, 3 refused" in result.stdout
    assert all(text in result.stderr for text in ("line 2: ts is before", "line 5: ts is more", "line 6: has 4 cells"))
    assert read_records(tmp_path / "data", "behaviour") == [
        Behaviour("1", "2", TS, "view", "3"),
        Behaviour("4", "5", TS, "buy", "6"),
        Behaviour("7", "8", TS, "cart", "9"),
    ]


def test_a_directory_of_fliggy_files_becomes_travel_users_and_items(tmp_path):
    (tmp_path / "user_item_behavior_history.csv").write_text(f"1,20,clk,{TS}\n1,20,pay,{TS}\n")
    (tmp_path / "user_profile.csv").write_text("1,3,2,-1,214,12;45\n")
    (tmp_path / "item_profile.csv.gz").write_bytes(gzip.compress(b"20,8,99,5;6\n21,8,-1,-1\n"))
    data_directory = tmp_path / "data"
    run_import("fliggy", tmp_path, "--data", data_directory)
    assert read_records(data_directory, "travel") == [Travel("1", "20", TS, "click"), Travel("1", "20", TS, "book")]
    assert read_records(data_directory, "users") == [
        User("1", attributes={"age": "3", "gender": "2", "home_city": "214", "tags": ["12", "45"]})
    ]
    assert read_records(data_directory, "items") == [
        Item("20", topic="8", place="99", attributes={"tags": ["5", "6"]}),
        Item("21", topic="8"),
    ]


def test_a_dataframe_export_of_fliggy_with_numbered_actions_is_imported(tmp_path):
    rows = "".join(f"{index},1,20,{index},2017-11-24 17:21:10,2017\r\n" for index in range(1, 5))
    (tmp_path / "export.csv").write_text(",user_id,item_id,behavior_type,timestamp,year\r\n" + rows)
    run_import("fliggy", tmp_path / "export.csv", "--data", tmp_path / "data")
    expected = [Travel("1", "20", TS, action) for action in ("click", "fav", "cart", "book")]
    assert read_records(tmp_path / "data", "travel") == expected


def test_a_long_file_is_written_in_parts_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(importers, "PART_ROWS", 100)
    (tmp_path / "long.csv").write_text("".join(f"{index},2,3,pv,{TS}\n" for index in range(500)))
    run_import("taobao", tmp_path / "long.csv", "--data", tmp_path / "data")
    assert len(DataDirectory(tmp_path / "data").list_files("behaviour")) > 2
    assert [record.user_id for record in read_records(tmp_path / "data", "behaviour")] == [
        str(index) for index in range(500)
    ]


def test_an_earlier_import_is_replaced_only_with_the_flag_and_only_by_a_valid_one(tmp_path):
    source, data_directory = tmp_path / "a.csv", tmp_path / "data"
    source.write_text(f"1,2,3,pv,{TS}\n")
    run_import("taobao", source, "--data", data_directory)
    with pytest.raises(UserError, match="--replace"):
        run_import("taobao", source, "--data", data_directory)

    source.write_text(f"1,20,clk,{TS}\n")
    with pytest.raises(UserError, match="line 1: has 4 cells where 5 are expected"):
        run_import("taobao", source, "--data", data_directory, "--replace")
    assert [record.user_id for record in read_records(data_directory, "behaviour")] == ["1"]
    assert [path.name for path in data_directory.iterdir()] == ["behaviour"]

    source.write_text(f"9,2,3,pv,{TS}\n")
    run_import("taobao", source, "--data", data_directory, "--replace")
    assert [record.user_id for record in read_records(data_directory, "behaviour")] == ["9"]


@pytest.fixture
def import_dataset(tmp_path):
    rows = {"taobao": f"1,2,3,pv,{TS}\n2,2,3,pv,{TS}\n", "fliggy": f"1,20,clk,{TS}\n9,20,pay,{TS}\n"}

    def import_dataset(dataset, *options, name=None):
        source = tmp_path / f"{name or dataset}.csv"
        source.write_text(rows[dataset])
        return run_import(dataset, source, "--data", tmp_path / "data", *options)

    return import_dataset


def list_user_ids(tmp_path, stream):
    return [record.user_id for record in read_records(tmp_path / "data", stream)]


@pytest.mark.parametrize("datasets", [("taobao", "fliggy"), ("fliggy", "taobao")])
def test_taobao_and_fliggy_users_with_one_number_stay_apart(tmp_path, import_dataset, datasets):
    assert "taobao:" not in import_dataset(datasets[0]).stdout
    assert "ids such as taobao:7" in import_dataset(datasets[1]).stdout
    import_dataset("taobao", name="second")
    import_dataset("fliggy", "--replace")
    assert list_user_ids(tmp_path, "behaviour") == ["taobao:1", "taobao:2"] * 2
    assert list_user_ids(tmp_path, "travel") == ["1", "9"]


@pytest.mark.parametrize("datasets", [("taobao", "fliggy"), ("fliggy", "taobao")])
@pytest.mark.parametrize("linked_dataset", ["taobao", "fliggy"])
def test_links_apply_to_earlier_and_later_imports(tmp_path, import_dataset, datasets, linked_dataset):
    (tmp_path / "links.csv").write_text("Taobao User ID;User ID\n2;9\n")
    for dataset in datasets:
        import_dataset(dataset, *["--user-links", tmp_path / "links.csv"] * (dataset == linked_dataset))
    import_dataset("taobao", name="second")
    assert list_user_ids(tmp_path, "behaviour") == ["taobao:1", "9"] * 2


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("2,9\n2,8\n", "links taobao_user_id '2' to more than one"), ("2,9\n1,\n", "line 3: user_id has no value")],
)
def test_invalid_links_are_an_error_and_import_nothing(tmp_path, import_dataset, rows, cause):
    (tmp_path / "links.csv").write_text("taobao_user_id,user_id\n" + rows)
    with pytest.raises(UserError, match=cause):
        import_dataset("taobao", "--user-links", tmp_path / "links.csv")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("dataset", "name", "stream", "header_line_count", "rejected_count"),
    [
        ("taobao", "taobao_by_time.csv.gz", "behaviour", 0, 0),
        ("taobao", "taobao_by_user.csv.gz", "behaviour", 0, 1),
        ("fliggy", "fliggy_extract.csv.gz", "travel", 1, 0),
    ],
)
def test_every_row_of_the_public_samples_is_imported_or_rejected(
    shared_data, tmp_path, dataset, name, stream, header_line_count, rejected_count
):
    sample = shared_data / "formats" / name
    row_count = len(gzip.decompress(sample.read_bytes()).splitlines()) - header_line_count
    result = run_import(dataset, sample, "--data", tmp_path)
    assert f"{row_count} rows read, {row_count - rejected_count} imported, {rejected_count} refused" in result.stdout
    assert len(read_records(tmp_path, stream)) == row_count - rejected_count
