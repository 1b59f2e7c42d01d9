"""The model and the data directory of `benchmarks.lists`, built once and cached in the work directory."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from model.artifacts.registry import Registry
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.synthetic.large import STREAM_SHARES, generate_large_dataset

EVENTS_PER_USER = 24  # on average
USERS_PER_HISTORY = 10  # users who share one history; training sees one of them
AIRPORTS = [f"A{index:02}" for index in range(40)]
AMENITIES = ("pool", "spa", "gym", "parking", "breakfast", "beach")
PLACEMENTS = {
    "email": {"k": 10, "fields": ["title", "price"]},
    "filtered-email": {"k": 10, "fields": ["title", "price"], "filter": {"field": "stars", "gte": 4}},
}
CAMPAIGNS = [
    {"campaign_id": action, "version": 1, "action": action} | fields
    for action, fields in {
        "boost": {"filter": {"field": "amenities", "eq": "beach"}, "audience": {"field": "home_airport", "eq": "A01"}},
        "bury": {"filter": {"field": "price", "gt": 400}},
        "pin": {"filter": {"field": "place", "eq": "place7"}, "position": 2},
        "block": {"filter": {"field": "airport", "eq": "A39"}},
    }.items()
]


def build_workload(directory: Path, user_count: int, item_count: int) -> None:
    """Writes `history`, `models` trained on it, and last `data`, which has all `user_count` users."""
    from offline.training.pipeline import train_model

    history, history_count = directory / "history", user_count // USERS_PER_HISTORY
    shutil.rmtree(directory, ignore_errors=True)
    generate_large_dataset(history, history_count, item_count, history_count * EVENTS_PER_USER)
    _add_attributes(history)
    # The scorer and the calibrated candidate limits determine the cost of serving. More epochs change neither's form.
    bundle = train_model(EventLog.from_directory(history), TrainingSettings(epochs=1))
    registry = Registry(directory / "models")
    registry.promote_version(registry.add_bundle(bundle))

    data = directory / "data.unfinished"
    for stream, source in [("users", "users.parquet"), *zip(STREAM_SHARES, STREAM_SHARES, strict=True)]:
        (data / stream).mkdir(parents=True)
        for copy_index in range(USERS_PER_HISTORY):
            rows = pl.scan_parquet(history / source).with_columns(pl.col("user_id") + f"-{copy_index}")
            rows.sink_parquet(data / stream / f"{copy_index}.parquet")
    shutil.copy(history / "items.parquet", data)
    (data / "campaigns.json").write_text(json.dumps(CAMPAIGNS))
    data.rename(directory / "data")


def _add_attributes(directory: Path) -> None:
    rng = np.random.default_rng(0)
    items, users = pl.read_parquet(directory / "items.parquet"), pl.read_parquet(directory / "users.parquet")
    amenities = [pl.when(pl.Series(rng.random(items.height) < 0.3)).then(pl.lit(name)) for name in AMENITIES]
    items.with_columns(
        stars=rng.integers(1, 6, items.height),
        amenities=pl.concat_list(amenities).list.drop_nulls(),
        airport=rng.choice(AIRPORTS, items.height),
        departs=date(2027, 1, 1) + pl.duration(days=pl.Series(rng.integers(365, size=items.height))),
    ).write_parquet(directory / "items.parquet")
    users.with_columns(home_airport=rng.choice(AIRPORTS, users.height)).write_parquet(directory / "users.parquet")
