"""Reading by column, and into shards, gives the same profiles as decoding every record."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.profiles.entry_format import TIME_MASK, is_dated
from offline.data import partitioning
from offline.data.data_directory import DataDirectory
from offline.data.entry_chunks import EntryChunk, IdDictionary, find_shard_indices
from offline.data.event_columns import convert_event_columns
from offline.data.event_log import EventLog
from offline.data.event_reading import EVENT_STREAMS
from offline.data.normalization.batches import FrameBatch
from offline.data.normalization.object_batch import ObjectBatch
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.normalization.values import LINE_COLUMN
from offline.data.validation import validate_batch
from offline.execution.runner import StageRunner

NOW_S = 1_790_000_000
IDS = [["a", "b", "7", "é"], [7, 8], ["a", "", None, "x" * 257], [1.5]]
COLUMN_VALUES = {
    "user_id": IDS,
    "item_id": IDS,
    "ts": [
        [NOW_S, NOW_S + 1],
        [NOW_S * 1000 + 1],
        [NOW_S + 0.0015, NOW_S + 0.5],
        [str(NOW_S)],
        [NOW_S, NOW_S * 1000, NOW_S * 10**6, 20240101, 5, -1, None, NOW_S * 2],
        [float("nan"), float("inf"), float(NOW_S)],
        ["2024-01-01", str(NOW_S)],
        ["2024-01-01T10:00:00.5+02:00", "2024-01-01 10:00:00", "1971-01-01T00:00:00", "2999-01-01T00:00:00", "1:2"],
    ],
    "action": [["fav", "cart", " Fav", None, ""], ["pv", "buy"], ["clk", "pay", "dismiss"], [1]],
    "category": [["Ski", "ski", "tent", None, ""], [7, None]],
    "lat": [[48.1, 90.0], [48.1, None, 91.0, float("nan")], ["48.1", "+48.1", ".5", "1e1"], [48]],
    "lon": [[11.5, -180.0], [11.5, None]],
    "geohash": [["u33db", "U33DBC"], ["u3", None, "", "a"], [7]],
}
COLUMN_SETS = {
    "behaviour": [("item_id",), ("item_id", "action", "category")],
    "travel": [("item_id",), ("item_id", "action")],
    "location": [("lat", "lon"), ("geohash",), ("lat", "lon", "geohash"), ("lat",)],
}


@st.composite
def draw_frame(draw):
    """Most columns take their first list of values, which is valid."""
    stream, row_count = draw(st.sampled_from(list(COLUMN_SETS))), draw(st.integers(1, 5))
    names = ("user_id", "ts", *draw(st.sampled_from(COLUMN_SETS[stream])))
    varied_name, columns = draw(st.sampled_from(names)), {}
    for name in names:
        values = draw(st.sampled_from(COLUMN_VALUES[name])) if name == varied_name else COLUMN_VALUES[name][0]
        columns[name] = draw(st.lists(st.sampled_from(values), min_size=row_count, max_size=row_count))
    return stream, pl.DataFrame(columns).with_row_index(LINE_COLUMN)


def test_a_frame_that_is_converted_by_column_has_the_entries_of_its_records(tmp_path):
    converted_streams = []

    @settings(max_examples=300)
    @given(draw_frame(), st.sampled_from([None, ["SKI"]]), st.booleans())
    def check_frame(stream_and_frame, categories, is_json):
        (stream, frame), actual_ids, expected_ids = stream_and_frame, IdDictionary(), IdDictionary()

        def build_batch():
            objects = frame.drop(LINE_COLUMN).to_dicts()
            return ObjectBatch.from_objects(range(frame.height), objects) if is_json else FrameBatch(frame, True)

        if actual := convert_event_columns(build_batch(), stream, categories, actual_ids):
            converted_streams.append(stream)
            records = validate_batch(build_batch(), stream, FileStatistics(tmp_path))
            expected = EntryChunk.from_records(records, categories)
            expected_ids.add_records(records)
            assert len(records) == frame.height and actual_ids == expected_ids
            assert actual.user_ids.to_list() == expected.user_ids.to_list()
            assert actual.entries.tolist() == expected.entries.tolist()

    check_frame()
    assert all(converted_streams.count(stream) > 10 for stream in COLUMN_SETS)


@pytest.mark.parametrize("shard_count", [2, 7, 300])
def test_consecutive_ids_are_spread_evenly_and_independently_of_their_number(shard_count):
    shard_indices = find_shard_indices(pl.int_range(300_000, eager=True).cast(pl.String), shard_count)
    counts = np.bincount(shard_indices.astype(int) * 2 + np.arange(300_000) % 2, minlength=2 * shard_count)
    assert np.abs(counts - counts.mean()).max() < 5 * counts.mean() ** 0.5


def get_profiles(log):
    return dict(zip(log.user_ids, log.build_profile_rows(range(len(log.user_ids)), TIME_MASK), strict=True))


@pytest.mark.parametrize("events_per_shard", [5_000, 10**6])
def test_shards_hold_each_user_s_whole_history(world_dir, tmp_path, monkeypatch, events_per_shard):
    monkeypatch.setattr(partitioning, "BYTES_PER_TASK", 1)
    shutil.copytree(world_dir, tmp_path / "data")
    shutil.copy(world_dir / "travel.parquet", tmp_path / "data" / "travel.duplicate.parquet")
    deletions = [{"user_id": f"u{index}", "deleted": True, "ts": NOW_S} for index in range(20)]
    (tmp_path / "data" / "users.zz.jsonl").write_text("\n".join(map(json.dumps, deletions)))
    directory = DataDirectory(tmp_path / "data")
    expected = EventLog.from_records(
        record for stream in (*EVENT_STREAMS, "items") for record in directory.iterate_records(stream)
    )
    log = partitioning.partition_directory(StageRunner(directory=tmp_path / "work"), directory, None, events_per_shard)
    assert max(len(shard.entries) for shard in log.shards) < 2 * events_per_shard
    actual = log.load_users(log.shards)
    assert len(actual.user_ids) == len(expected.user_ids) == log.summary.user_count
    # An undated record's arrival time is its number within its shard.
    for user_id, profile_row in get_profiles(expected).items() if len(log.shards) == 1 else ():
        assert actual.build_profile_rows([actual.user_index_by_id[user_id]], TIME_MASK) == [profile_row]
    assert list_entries(actual) == list_entries(expected)
    assert sorted(actual.reviews, key=repr) == sorted(expected.reviews, key=repr)
    assert (log.runner.load(log.catalogue), log.watermark) == (expected.catalogue, expected.watermark)


def list_entries(log):
    entries = log.entries.copy()
    entries[~is_dated(entries[:, 0]), 0] = 0
    return sorted(zip(np.array(log.user_ids)[log.entry_user_indices].tolist(), entries.tolist(), strict=True))
