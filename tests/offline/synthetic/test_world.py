"""The synthetic datasets have their documented size and planted structure."""

import polars as pl
import pytest

from offline.data.data_directory import DataDirectory
from offline.synthetic import large
from offline.synthetic.events import generate_dataset
from offline.synthetic.large import generate_large_dataset
from offline.synthetic.vocabulary import HOTEL_ASPECTS

END_S = 1_700_000_000


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    return directory, generate_dataset(directory, user_count=300, seed=1, end_s=END_S)


def test_a_dataset_has_no_rejected_rows_and_ends_just_before_end_s(dataset):
    data_directory = DataDirectory(dataset[0])
    for stream in ("behaviour", "location", "travel", "reviews"):
        assert (
            END_S - 5 * 86_400
            < max(record.ts for chunk in data_directory.read_records(stream) for record in chunk) / 1000
            < END_S
        )
    assert [len(chunk) for chunk in data_directory.read_records("users")] == [300]
    assert len({item.item_id for chunk in data_directory.read_records("items") for item in chunk}) == len(
        dataset[1].trips + dataset[1].hotels
    )
    assert data_directory.statistics.rejected_count == 0


def test_the_seed_determines_the_dataset(dataset, tmp_path):
    def read_travel_events(directory):
        return pl.read_parquet(directory / "travel.parquet")

    assert generate_dataset(tmp_path / "same", user_count=300, seed=1, end_s=END_S) == dataset[1]
    generate_dataset(tmp_path / "other", user_count=300, seed=2, end_s=END_S)
    assert read_travel_events(tmp_path / "same").equals(read_travel_events(dataset[0]))
    assert not read_travel_events(tmp_path / "other").equals(read_travel_events(dataset[0]))


def test_events_follow_the_planted_preferences(dataset):
    directory, population = dataset
    user_by_id = {user.user_id: user for user in population.users}
    item_by_id = {item.item_id: item for item in population.trips + population.hotels}
    travel = [
        (user_by_id[user_id], item_by_id[item_id])
        for user_id, item_id, *_ in pl.read_parquet(directory / "travel.parquet").rows()
    ]
    assert pl.Series([user.taste == item.topic for user, item in travel if item.topic != "hotel"]).mean() > 0.8
    assert (
        pl.Series([user.hotel_aspect == item.best_aspect for user, item in travel if item.topic == "hotel"]).mean()
        > 0.5
    )

    for user_id, category in pl.read_parquet(directory / "behaviour.parquet").select("user_id", "category").rows():
        assert user_by_id[user_id].is_traveller or category not in population.travel_categories
    for user_id, text in pl.read_parquet(directory / "reviews.parquet").select("user_id", "text").rows():
        aspect = HOTEL_ASPECTS[user_by_id[user_id].hotel_aspect]
        assert aspect.praise[0] in text or aspect.complaints[0] in text


def test_a_large_dataset_has_the_requested_size_in_time_ordered_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "EVENTS_PER_PART", 4000)
    generate_large_dataset(tmp_path, user_count=200, item_count=500, event_count=10_001, review_count=50)
    data_directory = DataDirectory(tmp_path)
    records_by_stream = {
        name: [record for chunk in data_directory.read_records(name) for record in chunk]
        for name in (*large.STREAM_SHARES, "reviews", "items")
    }
    assert sum(len(records_by_stream[stream]) for stream in large.STREAM_SHARES) == 10_001
    assert (
        len(records_by_stream["reviews"]),
        len(records_by_stream["items"]),
        len(data_directory.list_files("travel")),
        data_directory.statistics.rejected_count,
    ) == (50, 500, 3, 0)
    assert pl.Series([event.ts for event in records_by_stream["travel"]]).is_sorted()
    is_own_taste = [
        (int(event.user_id[1:]) - int(event.item_id[1:])) % large.TASTE_COUNT == 0
        for event in records_by_stream["travel"]
    ]
    assert 0.75 < sum(is_own_taste) / len(is_own_taste) < 0.85
