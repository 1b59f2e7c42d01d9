"""Replays data through a worker, measures its CPU time, and compares its lists with `recommend`'s."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec
import polars as pl

from model.records.record_types import Recommendation
from streams.kafka.clients import Cluster
from streams.kafka.topics import create_topics
from streams.settings import TopicSettings
from tests.support import audit
from tests.support.workers import WorkerProcess

TRAINING_SHARE = 0.7


def split_by_time(data_directory: Path, earlier_directory: Path, later_directory: Path) -> None:
    split_ts = pl.read_parquet(data_directory / "travel.parquet")["ts"].quantile(TRAINING_SHARE)
    earlier_directory.mkdir()
    later_directory.mkdir()
    for path in data_directory.glob("*.parquet"):
        table = pl.read_parquet(path)
        if "ts" in table.columns:
            table.filter(pl.col("ts") >= split_ts).write_parquet(later_directory / path.name)
            table = table.filter(pl.col("ts") < split_ts)
        table.write_parquet(earlier_directory / path.name)


def run_tripcast_process(*arguments: object, env: dict[str, str] | None = None) -> None:
    subprocess.run([sys.executable, "-m", "tripcast", *map(str, arguments)], check=True, env=os.environ | (env or {}))


def split_and_train(data_directory: Path, output_directory: Path, env: dict[str, str] | None = None) -> Path:
    """Return `output_directory`, with the directories `earlier`, `later` and `models`, trained on `earlier`."""
    earlier_directory, models_directory = output_directory / "earlier", output_directory / "models"
    split_by_time(data_directory, earlier_directory, output_directory / "later")
    run_tripcast_process("retrain", "--data", earlier_directory, "--models", models_directory, "--quiet", env=env)
    return output_directory


def measure_replay_cost(
    data_directory: Path,
    output_directory: Path,
    cluster: Cluster,
    topics: TopicSettings,
    split_directory: Path | None = None,
) -> dict:
    """`split_directory` is the result of `split_and_train`, which is called if it is None."""

    def replay_directory(directory: Path) -> dict[str, float]:
        env = {"TRIPCAST_TOPICS__PREFIX": topics.prefix}
        run_tripcast_process("replay", "--broker", cluster.broker, "--data", directory, env=env)
        worker.wait_until(lambda: audit.count_uncommitted(cluster, topics) == 0)
        return worker.get_metrics()

    split_directory = split_directory or split_and_train(data_directory, output_directory)
    models_directory = split_directory / "models"
    create_topics(cluster, topics)
    with WorkerProcess(cluster.broker, topics, models_directory, output_directory / "state") as worker:
        metrics_before = replay_directory(split_directory / "earlier")
        metrics_after = replay_directory(split_directory / "later")
    event_count, list_count, cpu_s = (
        metrics_after[name] - metrics_before[name]
        for name in ("tripcast_events_total", "tripcast_lists_total", "process_cpu_seconds_total")
    )

    last_lists = {user_id: lists[-1] for user_id, lists in audit.read_recommendations(cluster, topics).items()}
    users = pl.concat(
        pl.read_parquet(path, columns=["user_id"]) for path in data_directory.glob("*.parquet") if path.stem != "items"
    )
    users.unique().write_ndjson(requests_path := output_directory / "requests.jsonl")
    lists_path = output_directory / "lists.jsonl"
    run_tripcast_process(
        "recommend",
        "--models",
        models_directory,
        "--data",
        data_directory,
        "--requests",
        requests_path,
        "--out",
        lists_path,
    )
    expected_lists = msgspec.json.Decoder(Recommendation).decode_lines(lists_path.read_bytes())
    # A location event that changes no item publishes no list, so a last list's timestamp and scores may be older.
    equal_count = sum(
        [pick.item_id for pick in last_lists[expected.user_id].items] == [pick.item_id for pick in expected.items]
        for expected in expected_lists
    )
    return {
        "users": len(expected_lists),
        "equal_lists": equal_count,
        "events": int(event_count),
        "lists": int(list_count),
        "cpu_seconds": round(cpu_s, 2),
        "events_per_cpu_second": round(event_count / cpu_s),
    }
