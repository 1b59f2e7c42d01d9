"""Times every command, start-up included, on a small and a large synthetic dataset. Needs Java, for Apache Kafka.

    python -m benchmarks.commands [--only small|large] [--skip REGEX] [--directory DIR]

The last line is JSON with each command's seconds, CPU seconds and peak memory. benchmarks/api.py times the HTTP calls.
"""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

from benchmarks.timing import ResourceUsage, run_in_subprocess, run_timed
from offline.synthetic.events import DEFAULT_END_S, SPAN_S
from offline.synthetic.large import HOTEL_STRIDE, generate_large_dataset
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings
from tests.support.workers import WorkerProcess


class DatasetSize(NamedTuple):
    users: int
    items: int
    events: int
    reviews: int
    requests: int
    campaigns: int


SIZES = {
    "small": DatasetSize(500, 500, 10_000, 500, 10, 2),
    "large": DatasetSize(25_000, 27_000, 500_000, 10_000, 10_000, 200),
}
SOURCES_TOML = """
[topics]
behaviour = "unused"  # a source may not read one of Tripcast's own topics

[sources.shop]
topic = "{topic}"
stream = "behaviour"
fields = {{ user_id = "value.user_id", item_id = "value.item_id", ts = "value.ts" }}
"""

Command = tuple[str, tuple[object, ...]]
"""A name, and the arguments of `tripcast`."""


def write_inputs(directory: Path, size: DatasetSize) -> None:
    generate_large_dataset(directory / "data", size.users, size.items, size.events, size.reviews)
    rng, request_count = np.random.default_rng(0), size.requests
    items = pl.read_parquet(directory / "data/items.parquet")
    request_table = items.sample(request_count, with_replacement=True, seed=0).with_columns(
        user_id=pl.Series([f"u{user_index}" for user_index in rng.integers(size.users, size=request_count)]),
        ts=rng.integers(DEFAULT_END_S - SPAN_S // 2, DEFAULT_END_S, request_count),
    )
    columns_by_kind = {
        "plain": [],
        "dated": ["ts"],
        "place": ["place"],
        "filtered": ["topic", pl.col("price").alias("max_price"), pl.struct("lat", "lon", km=2000).alias("near")],
    }
    for name, columns in columns_by_kind.items():
        request_table.select("user_id", *columns).write_ndjson(directory / f"{name}.jsonl")
    hotel_ids = items["item_id"].gather_every(HOTEL_STRIDE).sample(request_count, with_replacement=True, seed=0)
    request_table.select("user_id", hotel_ids).write_ndjson(directory / "pairs.jsonl")
    shopping_events = pl.read_parquet(directory / "data/behaviour").select(
        "user_id", "item_id", "category", "action", "ts"
    )
    shopping_events.sample(size.events, with_replacement=True, seed=0).write_csv(
        directory / "taobao.csv", include_header=False
    )
    generate_large_dataset(directory / "later", size.users, size.items, size.events, end_s=DEFAULT_END_S + SPAN_S // 20)
    items.head(size.campaigns).select(
        campaign_id=pl.format("c{}", pl.int_range(pl.len())),
        version=1,
        action=pl.lit("bury"),
        filter=pl.struct(field=pl.lit("item_id"), eq="item_id"),
    ).write_ndjson(directory / "campaigns.jsonl")
    (directory / "sources.toml").write_text(SOURCES_TOML.format(topic=f"{directory.name}.behaviour"))


def list_file_commands(directory: Path) -> Iterator[Command]:
    output_option = "--out", directory / "out.jsonl"
    yield "--help", ("--help",)
    yield "import", ("import", "taobao", directory / "taobao.csv", "--data", tempfile.mkdtemp(dir=directory))
    yield "retrain", ("retrain",)
    yield "models list", ("models", "list")
    version = json.loads((directory / "models/live.json").read_text())["live"]
    yield "models promote", ("models", "promote", version)
    yield "models compare", ("models", "compare", version, "--data", directory / "later")
    yield "features", ("features",)
    for kind in ("plain", "dated", "place", "filtered"):
        yield f"recommend, {kind}", ("recommend", "--requests", directory / f"{kind}.jsonl", *output_option)
    yield "rate", ("rate", "--pairs", directory / "pairs.jsonl", *output_option)
    yield "export", ("export", "--out", directory / "lists.parquet")
    yield "evaluate", ("evaluate", "--methods", "tripcast,popularity", "--quick", "--out", directory / "report")


def list_topic_commands(directory: Path, archive_directory: Path) -> Iterator[Command]:
    yield "topics check", ("topics", "check")
    yield "replay", ("replay",)
    yield "tail", ("tail", "behaviour", "--no-follow")
    yield "sources check", ("sources", "check", "--config", directory / "sources.toml")
    for name in ("archive", "archive, nothing new"):
        yield name, ("archive", "--data", archive_directory)
    yield "retrain, no new cases", ("retrain", "--archive", "--data", archive_directory)
    yield "campaigns apply", ("campaigns", "apply", directory / "campaigns.jsonl")
    yield "campaigns list", ("campaigns", "list")
    yield "campaigns delete", ("campaigns", "delete", "c0")


def measure_commands(
    directory: Path, size: DatasetSize, broker: str, is_selected: Callable[[str], bool]
) -> Iterator[tuple[str, ResourceUsage]]:
    if not directory.exists():
        run_in_subprocess(write_inputs, directory, size)
    topics = TopicSettings(prefix=directory.name)
    settings = {
        "DATA": directory / "data",
        "MODELS": directory / "models",
        "BROKER": broker,
        "TOPICS__PREFIX": topics.prefix,
    }
    environment = {f"TRIPCAST_{name}": str(value) for name, value in settings.items()}

    def run_commands(commands: Iterable[Command]) -> Iterator[tuple[str, ResourceUsage]]:
        return ((name, run_timed(*arguments, **environment)) for name, arguments in commands if is_selected(name))

    yield from run_commands(list_file_commands(directory))
    yield "topics create", run_timed("topics", "create", **environment)
    with tempfile.TemporaryDirectory() as temporary_directory:
        archive_directory, state_directory = Path(temporary_directory, "archive"), Path(temporary_directory, "state")
        worker_arguments = broker, topics, directory / "models", state_directory
        yield "worker, until ready", measure_worker_startup(*worker_arguments)
        yield from run_commands(list_topic_commands(directory, archive_directory))
        table_commands: list[Command] = [
            ("export-user", ("export-user", "u1", "--data", archive_directory)),
            ("repartition", ("repartition", "--partitions", 2 * topics.partitions)),
        ]
        if any(is_selected(name) for name, _ in table_commands):
            with WorkerProcess(*worker_arguments) as worker:
                worker.wait_until(lambda: worker.get_metrics().get("tripcast_events_total", 0) >= size.events)
                worker.stop()
            yield from run_commands(table_commands)


def measure_worker_startup(
    broker: str, topics: TopicSettings, models_directory: Path, state_directory: Path
) -> ResourceUsage:
    start_time = time.perf_counter()
    with WorkerProcess(broker, topics, models_directory, state_directory) as worker:
        worker.wait_until_ready()
        seconds, process = time.perf_counter() - start_time, psutil.Process(worker.process.pid)
        usage = ResourceUsage(
            round(seconds, 2), round(sum(process.cpu_times()[:2]), 2), process.memory_info().rss >> 20
        )
        worker.stop()
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=SIZES)
    parser.add_argument("--skip", default="", help="omit the commands whose whole name matches this")
    parser.add_argument(
        "--directory", type=Path, help="keep the inputs and models here, so a later run can skip retrain"
    )
    arguments = parser.parse_args()

    def is_selected(name: str) -> bool:
        return not re.fullmatch(arguments.skip, name)

    results: dict[str, dict] = {}
    with tempfile.TemporaryDirectory() as temporary_directory, LocalKafka(Path(temporary_directory, "kafka")) as kafka:
        for label in [arguments.only] if arguments.only else SIZES:
            print(f"{label}: " + ", ".join(f"{count:,} {name}" for name, count in SIZES[label]._asdict().items()))
            results[label] = {}
            directory = Path(arguments.directory or temporary_directory, label)
            for name, usage in measure_commands(directory, SIZES[label], kafka.address, is_selected):
                print(f"  {name:24}{usage}", flush=True)
                results[label][name] = usage._asdict()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
