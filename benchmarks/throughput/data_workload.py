"""A workload from a data directory and a model that was trained on it.

The table starts with every user's whole history. The events are drawn from that history at random, and dated after it.
"""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import geohash
import msgspec
import numpy as np
import polars as pl

from benchmarks.baselines import textbook
from benchmarks.throughput.workload import EVENT_FIELDS, STREAMS, Workload, build_tripcast_rows
from model.artifacts.registry import Registry
from model.engine import Engine
from model.errors import UserError
from model.settings import Rules
from offline.data.data_directory import DataDirectory

_DAY_MS = 86_400_000
_SCHEMA = {
    "stream": pl.String,
    "user_id": pl.String,
    "ts": pl.Int64,
    "item_id": pl.String,
    "action": pl.String,
    "category": pl.String,
    "lat": pl.Float64,
    "lon": pl.Float64,
}


@dataclass(frozen=True)
class DataWorkload(Workload):
    data_directory: Path
    source_models_directory: Path
    version: str

    @classmethod
    def from_directories(cls, work_directory: Path, data: Path, models: Path, event_count: int) -> Self:
        bundle, data_directory = Registry(models).load_live_bundle(), DataDirectory(data)
        user_ids = {record.user_id for stream in STREAMS for record in data_directory.iterate_records(stream)}
        if not user_ids:
            raise UserError(f"{data} has no events in any of the streams {', '.join(STREAMS)}")
        return cls(work_directory, len(user_ids), len(bundle.items), event_count, data, models, bundle.version)

    @property
    def directory(self) -> Path:
        return self.work_directory / f"data-{self.user_count}-users-{self.version}"

    def _build_model_and_profiles(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        bundle, registry = Registry(self.source_models_directory).load_live_bundle(), Registry(self.models_directory)
        registry.promote_version(registry.add_bundle(bundle))
        data_directory = DataDirectory(self.data_directory)
        history = _read_history(data_directory)
        # Users are numbered in random order, so that the first ones are a fair sample for tuning and for recall.
        user_ids = history["user_id"].unique().sort().shuffle(seed=0).to_list()
        history = history.with_columns(user=pl.col("user_id").replace_strict(user_ids, range(len(user_ids))))
        history.write_parquet(self.directory / "history.parquet")
        self._save_list("rows.msgpack", build_tripcast_rows(Engine(bundle, Rules()), data_directory, user_ids))
        profiles: list[dict | None] = [None] * len(user_ids)
        for event in history.iter_rows(named=True):
            fields = {name: event[name] for name in EVENT_FIELDS[event["stream"]]}
            profiles[event["user"]] = textbook.update_profile(profiles[event["user"]], fields)
        self._save_list("profiles.msgpack", list(map(msgspec.json.encode, profiles)))
        self._save_partitions()

    def _draw_events(self) -> pl.DataFrame:
        history = pl.read_parquet(self.directory / "history.parquet")
        # An event repeated within one day would produce no list, so a user's events are days apart on average.
        step_ms = max(10**9 // self.user_count, 1)
        now_ms = time.time_ns() // 1_000_000
        start_ms = min(history["ts"].max() + 2 * _DAY_MS, now_ms - step_ms * self.event_count)
        events = history[np.random.default_rng(0).integers(history.height, size=self.event_count)]
        return events.with_columns(ts=start_ms + pl.int_range(pl.len()) * step_ms)


def _read_history(data_directory: DataDirectory) -> pl.DataFrame:
    """All events in time order. The peers need a category and coordinates, so missing ones are derived."""
    frames = [pl.DataFrame(schema=_SCHEMA)]
    for stream in STREAMS:
        for records in data_directory.read_records(stream):
            rows = [msgspec.structs.asdict(record) | {"stream": stream} for record in records]
            for row in rows:
                if stream == "location":
                    row["lat"], row["lon"] = geohash.decode(row["geohash"])
                elif stream == "behaviour":
                    row["category"] = row["category"] or row["item_id"]
            frames.append(pl.from_dicts(rows, _SCHEMA))
    return pl.concat(frames).sort("ts", maintain_order=True)
