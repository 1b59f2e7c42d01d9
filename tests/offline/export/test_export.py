"""`tripcast export`, and `tripcast recommend` with placements and campaigns, which it must equal."""

import json
import os
import shutil
import signal

import polars as pl
import pytest

from model.engine import Engine
from model.errors import UserError
from model.explanation.reasons import build_place_reasons, build_reasons
from model.records.record_types import Item
from offline.data import partitioning
from offline.export import file_formats, user_lists
from tests.support.cli import run_tripcast

PLACEMENTS = {"email": {"k": 5, "filter": {"field": "price", "lte": 150}, "fields": ["title", "price", "stars"]}}
PIN = {"version": 1, "action": "pin", "filter": {"field": "item_id", "eq": "new"}}
NOW_S, LATER_S = 1_790_000_000, 1_790_000_100
EXTRA_ROWS = {
    "items": [{"item_id": "new", "title": 'The "new" ünique', "price": 10, "stars": 4}],
    "campaigns": [
        PIN | {"campaign_id": "low-budget", "audience": {"field": "budget", "eq": "low"}},
        PIN | {"campaign_id": "future", "position": 3, "start": "2099-01-01"},
    ],
    "users": [
        {"user_id": "u1", "deleted": True},
        {"user_id": "u2", "deleted": True, "ts": NOW_S},
        {"user_id": "u3", "deleted": True, "ts": NOW_S},
        {"user_id": "only-deleted", "deleted": True},
    ],
    "travel": [
        {"user_id": "u1", "item_id": "new", "ts": LATER_S},
        {"user_id": "u3", "item_id": "chamonix-ski-1", "ts": LATER_S},
    ],
}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return sorted(map(json.loads, path.read_text().splitlines()), key=lambda row: row["user_id"])


def drop_unset(value):
    if isinstance(value, dict):
        return {
            name: drop_unset(member) for name, member in value.items() if member is not None and member is not False
        }
    return list(map(drop_unset, value)) if isinstance(value, list) else value


@pytest.fixture(scope="module")
def data_directory(world_dir, tmp_path_factory):
    directory = shutil.copytree(world_dir, tmp_path_factory.mktemp("export") / "data")
    for stream, rows in EXTRA_ROWS.items():
        write_lines(directory / f"{stream}.extra.jsonl", rows)
    return directory


@pytest.fixture
def run(data_directory, models_dir, monkeypatch):
    """Small limits, so that users span several chunks and shards have several batches."""
    monkeypatch.setattr(partitioning, "EVENTS_PER_CHUNK", 1)
    monkeypatch.setattr(user_lists, "BATCH_ITEM_COUNT", 1000)
    monkeypatch.setenv("TRIPCAST_EXECUTION__EVENTS_PER_SHARD", "10000")

    def run(command, out, *arguments, data=data_directory):
        options = ("--data", data, "--models", models_dir, "--out", out)
        return run_tripcast(command, *options, *arguments, TRIPCAST_PLACEMENTS=json.dumps(PLACEMENTS))

    return run


def test_both_formats_have_the_list_of_recommend_for_every_user_who_is_not_deleted(run, world, tmp_path):
    user_ids = sorted({user.user_id for user in world.users} - {"u1", "u2"})  # u3 has an event after the deletion
    requests = write_lines(tmp_path / "requests.jsonl", [{"user_id": name, "placement": "email"} for name in user_ids])
    run("recommend", tmp_path / "expected.jsonl", "--requests", requests)
    expected = read_lines(tmp_path / "expected.jsonl")
    low_budget_ids = {user.user_id for user in world.users if user.budget == "low"} - {"u1", "u2", "u3"}
    assert {row["user_id"] for row in expected if row["items"][0].get("promoted")} == low_budget_ids

    result = run("export", tmp_path / "lists.jsonl", "--placement", "email")
    assert read_lines(tmp_path / "lists.jsonl") == expected
    assert f"wrote {len(user_ids):,} lists" in result.stdout
    assert all(step in result.stderr for step in ("events", "left", "done"))
    run("export", tmp_path / "lists.parquet", "--placement", "email", "--jobs", 2, "--work-dir", tmp_path / "work")
    assert not list((tmp_path / "work").iterdir())
    assert drop_unset(pl.read_parquet(tmp_path / "lists.parquet").sort("user_id").to_dicts()) == expected
    assert not list(tmp_path.glob(".*"))


def test_ts_selects_the_campaigns_and_no_placement_gives_the_default_list(run, tmp_path):
    run("export", tmp_path / "lists.parquet", "--ts", "2099-01-02")
    items = pl.read_parquet(tmp_path / "lists.parquet")["items"]
    assert set(items.list.len()) == {20}
    assert items.list.eval(pl.element().struct.field("promoted")).list.any().all()


@pytest.mark.parametrize("name", ["lists.jsonl", "lists.parquet"])
@pytest.mark.parametrize("failure", ["error", "SIGTERM"])
def test_a_failed_export_leaves_the_previous_file_and_nothing_else(run, tmp_path, monkeypatch, name, failure):
    render_recommendations, batch_sizes = Engine.render_recommendations, []

    def fail_in_second_batch(engine, user_ids, *arguments, **options):
        batch_sizes.append(len(user_ids))
        if len(batch_sizes) == 2 and failure == "error":
            raise OSError("no space left")
        if len(batch_sizes) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return render_recommendations(engine, user_ids, *arguments, **options)

    monkeypatch.setattr(Engine, "render_recommendations", fail_in_second_batch)
    (tmp_path / name).write_text("previous")
    if failure == "error":
        with pytest.raises(OSError, match="no space left"):
            run("export", tmp_path / name)
    else:
        assert run("export", tmp_path / name).exit_code != 0
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "previous"}
    assert len(batch_sizes) >= 2 and max(batch_sizes) <= 50


def test_invalid_options_and_campaigns_are_rejected_before_anything_is_written(run, tmp_path):
    out, data = tmp_path / "lists.parquet", tmp_path / "data"
    data.mkdir()
    for arguments, cause in [
        ((out, "--placement", "emial"), "unknown placement 'emial'; choose from email"),
        ((out, "--placement", ""), "--placement is empty"),
        ((out, "--ts", "monday"), "ts"),
        ((tmp_path / "lists.csv",), "must end in .parquet or .jsonl"),
        ((tmp_path / "missing" / "lists.jsonl",), "existing directory"),
        ((out,), "has no users"),
    ]:
        with pytest.raises(UserError, match=cause):
            run("export", *arguments, data=data)
    write_lines(data / "users.jsonl", EXTRA_ROWS["users"])
    write_lines(data / "campaigns.jsonl", [*EXTRA_ROWS["campaigns"], {"campaign_id": "c", "action": "block"}])
    with pytest.raises(UserError, match="nothing was exported"):
        run("export", out, data=data)
    assert list(tmp_path.iterdir()) == [data]

    (data / "campaigns.jsonl").unlink()
    run("export", out, data=data)
    assert pl.read_parquet(out).select("user_id", "items").is_empty()


def test_recommend_rejects_only_the_row_with_an_unknown_placement(run, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "requests.csv").write_text("user_id,placement,include\na,emial,\nb,,chamonix-ski-1|atlantis\n")
    result = run("recommend", tmp_path / "out.jsonl", "--requests", tmp_path / "requests.csv", data=tmp_path / "data")
    assert "requests.csv line 2: unknown placement 'emial'" in result.stderr
    (row,) = read_lines(tmp_path / "out.jsonl")
    assert ([pick["item_id"] for pick in row["items"]], row["unknown_ids"]) == (["chamonix-ski-1"], ["atlantis"])


def test_a_field_s_parquet_type_holds_every_value_in_the_catalogue():
    values_by_name = {
        "count": ([1, None], pl.Int64),
        "size": ([1, 2.5], pl.Float64),
        "is_open": ([True, False], pl.Boolean),
        "tags": ([["a"], []], pl.List(pl.String)),
        "missing": ([None, None], pl.String),
    }
    mixed_values = [{"beds": 2}, "suite"]
    columns = {name: values for name, (values, _) in values_by_name.items()} | {"mixed": mixed_values}
    items = [Item(index, attributes={name: values[index] for name, values in columns.items()}) for index in range(2)]
    fields = file_formats.build_field_table(items, list(columns))["fields"].struct.unnest()
    assert {name: (fields[name].to_list(), fields[name].dtype) for name in values_by_name} == values_by_name
    assert list(map(json.loads, fields["mixed"])) == mixed_values


def test_the_parquet_schema_has_every_reason_parameter(bundle):
    reasons = [*build_reasons(bundle.hotel_model.reasons), *build_place_reasons(["Rome"])]
    names = {name for reason in reasons for name in reason.params or ()}
    assert names == file_formats.REASON_PARAMS_DTYPE.to_schema().keys()
