"""Times `tripcast replay`, start-up included, on the same events in each file format. Needs Java, for Apache Kafka.

    python -m benchmarks.replay [--events 3000000] [--format parquet]

The last line is JSON with each format's rows per second. The rows are counted from the topics' end offsets.
"""

import argparse
import json
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.timing import run_in_subprocess, run_timed
from offline.synthetic.large import STREAM_SHARES, generate_large_dataset
from streams.kafka.clients import Cluster
from streams.kafka.reading import get_offset_range
from streams.kafka.topics import create_topics
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import INPUT_STREAMS, TopicSettings

FORMATS = ("parquet", "csv", "jsonl")
USER_COUNT, ITEM_COUNT = 100_000, 27_000


def write_inputs(directory: Path, event_count: int, formats: list[str]) -> int:
    """Write a data directory for each of `formats`, with the events shuffled, and return the row count of one."""
    source = directory / "source"
    generate_large_dataset(source, USER_COUNT, ITEM_COUNT, event_count)
    tables = {
        stream: pl.read_parquet(source / stream).sample(fraction=1, shuffle=True, seed=0) for stream in STREAM_SHARES
    }
    tables |= {stream: pl.read_parquet(source / f"{stream}.parquet") for stream in ("users", "items")}
    writers = {"parquet": pl.DataFrame.write_parquet, "csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson}
    for file_format in formats:
        (directory / file_format).mkdir()
        for stream, table in tables.items():
            writers[file_format](table, directory / file_format / f"{stream}.{file_format}")
    return sum(table.height for table in tables.values())


def count_messages(cluster: Cluster, topics: TopicSettings) -> int:
    with cluster.open_consumer() as consumer:
        return sum(sum(get_offset_range(consumer, topics.get_name(stream))[1].values()) for stream in INPUT_STREAMS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--format", choices=FORMATS, action="append")
    arguments = parser.parse_args()
    formats, results = arguments.format or list(FORMATS), {}
    with tempfile.TemporaryDirectory() as name, LocalKafka(Path(name, "kafka"), quick_start=False) as kafka:
        row_count = run_in_subprocess(write_inputs, Path(name), arguments.events, formats)
        cluster = Cluster(kafka.address)
        for file_format in formats:
            create_topics(cluster, topics := TopicSettings(prefix=file_format))
            options = "--data", Path(name, file_format), "--broker", kafka.address
            usage = run_timed("replay", *options, TRIPCAST_TOPICS__PREFIX=topics.prefix)
            if (message_count := count_messages(cluster, topics)) != row_count:
                raise RuntimeError(f"the topics hold {message_count:,} messages, but the files have {row_count:,} rows")
            results[file_format] = {"rows_per_second": round(row_count / usage.seconds)} | usage._asdict()
            print(f"{file_format:8}{usage} {row_count / usage.seconds:10,.0f} rows/s", flush=True)
    print(json.dumps({"rows": row_count} | results))


if __name__ == "__main__":
    main()
