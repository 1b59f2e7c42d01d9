"""The bundle, warm profiles and events for one catalogue size, built once and cached in the work directory."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from benchmarks.baselines import textbook
from model.artifacts.registry import Registry
from model.engine import Engine
from model.profiles.event_batch import EventBatch
from model.settings import Rules
from offline.data.data_directory import DataDirectory
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.synthetic.large import generate_large_dataset
from streams.kafka.partitioner import compute_partitions
from streams.settings import TopicSettings

STREAMS = ("behaviour", "location", "travel")
PARTITION_COUNT = TopicSettings().partitions
HISTORY_EVENTS_PER_USER = 24  # on average
USERS_PER_HISTORY = 10  # users who share one history; training sees one of them
HISTORY_END_S = 1_700_000_000
RECALL_USER_COUNT = 300
EVENT_FIELDS = {
    "behaviour": ["item_id", "action", "category"],
    "location": ["lat", "lon"],
    "travel": ["item_id", "action"],
}


@dataclass(frozen=True)
class Workload:
    work_directory: Path
    user_count: int
    item_count: int
    event_count: int

    @property
    def directory(self) -> Path:
        return self.work_directory / f"{self.user_count}-users-{self.item_count}-items"

    @property
    def models_directory(self) -> Path:
        return self.directory / "models"

    @property
    def peer_model_directory(self) -> Path:
        return self.directory / "peer-model"

    @property
    def _events_file(self) -> Path:
        return self.directory / f"{self.event_count}-events.parquet"

    def prepare_cache(self) -> None:
        if not (self.directory / "users.msgpack").exists():
            self._build_model_and_profiles()
        if not self._events_file.exists():
            self._draw_events().write_parquet(self._events_file)

    def _build_model_and_profiles(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        history_directory, history_count = self.directory / "history", self.user_count // USERS_PER_HISTORY
        generate_large_dataset(
            history_directory,
            history_count,
            self.item_count,
            history_count * HISTORY_EVENTS_PER_USER,
            end_s=HISTORY_END_S,
        )
        engine, user_ids = self._train_model(history_directory), [f"u{index}" for index in range(history_count)]
        self._save_list("rows.msgpack", build_tripcast_rows(engine, DataDirectory(history_directory), user_ids))
        profiles = _build_textbook_profiles(history_directory, history_count)
        self._save_list("profiles.msgpack", list(map(msgspec.json.encode, profiles)))
        self._save_partitions()

    def _save_partitions(self) -> None:
        table_partitions = compute_partitions(
            [b"u%d" % user_index for user_index in range(self.user_count)], PARTITION_COUNT
        )
        self._save_list(
            "users.msgpack",
            [np.flatnonzero(table_partitions == partition).tolist() for partition in range(PARTITION_COUNT)],
        )

    def load_list(self, name: str) -> list:
        return msgspec.msgpack.decode((self.directory / name).read_bytes())

    def build_messages(self, skewed: bool = False) -> pl.DataFrame:
        """The `stream`, `key`, `value` and `ts` of each event. `ts` is unique, so it identifies the event."""
        events = pl.read_parquet(self._events_file)
        if skewed:  # Zipf's law: the user of rank r sends a share in proportion to 1/r.
            ranks = self.user_count ** np.random.default_rng(0).random(events.height)
            events = events.with_columns(user=ranks.astype(np.int64) - 1)
        events = events.with_columns(user_id="u" + pl.col("user").cast(pl.String))
        value = pl.coalesce(
            pl.when(pl.col("stream") == stream).then(pl.struct("user_id", "ts", *names).struct.json_encode())
            for stream, names in EVENT_FIELDS.items()
        )
        return events.select(
            "stream", pl.col("user_id").cast(pl.Binary).alias("key"), value.cast(pl.Binary).alias("value"), "ts"
        )

    def measure_recall(self) -> float:
        """The share of the items in exhaustively scored lists that are also in the lists that Tripcast serves."""
        engine = Engine(Registry(self.models_directory).load_live_bundle(), Rules())
        profile_rows = self.load_list("rows.msgpack")[:RECALL_USER_COUNT]
        user_ids = [f"u{index}" for index in range(len(profile_rows))]
        served_pairs, exhaustive_pairs = (
            {
                (recommendation.user_id, pick.item_id)
                for recommendation in engine.recommend(user_ids, profile_rows, exhaustive=is_exhaustive)
                for pick in recommendation.items
            }
            for is_exhaustive in (False, True)
        )
        return len(served_pairs & exhaustive_pairs) / len(exhaustive_pairs)

    def _train_model(self, history_directory: Path) -> Engine:
        from offline.training.pipeline import train_model

        registry = Registry(self.models_directory)
        bundle = train_model(EventLog.from_directory(history_directory), TrainingSettings())
        registry.promote_version(registry.add_bundle(bundle))
        return Engine(registry.load_live_bundle(), Rules())

    def _draw_events(self) -> pl.DataFrame:
        """More events from the same distribution, spread round-robin over each history's users so that few repeat."""
        events_directory, history_count = self.directory / "later", self.user_count // USERS_PER_HISTORY
        generate_large_dataset(events_directory, history_count, self.item_count, self.event_count, end_s=HISTORY_END_S)
        frames = [pl.read_parquet(events_directory / stream).with_columns(stream=pl.lit(stream)) for stream in STREAMS]
        shutil.rmtree(events_directory)
        history_index = pl.col("user_id").str.slice(1).cast(pl.Int64)
        copy_index = (pl.int_range(pl.len()).over("user_id") + history_index) % USERS_PER_HISTORY
        # A user's next event falls on a later day. A token repeated within one day would produce no recommendation.
        ts = (HISTORY_END_S + 2 * 86_400) * 1000 + pl.int_range(pl.len()) * (10**9 // self.user_count)
        events = pl.concat(frames, how="diagonal").sample(fraction=1, shuffle=True, seed=0)
        return events.with_columns(user=history_index + copy_index * history_count, ts=ts)

    def _save_list(self, name: str, values: list) -> None:
        (self.directory / name).write_bytes(msgspec.msgpack.encode(values))


def build_tripcast_rows(engine: Engine, data_directory: DataDirectory, user_ids: list[str]) -> list[bytes]:
    batch = EventBatch()
    for stream in (*STREAMS, "reviews", "users"):
        for chunk in data_directory.read_records(stream):
            for record in chunk:
                batch.add_event(record, record.ts or 0)  # user records are undated
    update = engine.update_profiles(batch, [None] * len(batch.user_ids), int(time.time()))
    profile_rows = dict(zip(batch.user_ids, update.profiles.profile_batch.to_rows(), strict=True))
    return [profile_rows[user_id] for user_id in user_ids]


def _build_textbook_profiles(history_directory: Path, history_count: int) -> list[dict]:
    profiles = [{kind: [] for kind in textbook.TOKEN_LIMITS} for _ in range(history_count)]
    for stream in STREAMS:
        for event in pl.read_parquet(history_directory / stream).iter_rows(named=True):
            textbook.update_profile(profiles[int(event["user_id"][1:])], event)
    return profiles
