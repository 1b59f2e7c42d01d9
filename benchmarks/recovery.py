"""Restores one changelog onto an empty disk, with Tripcast's worker and with stock Faust.

    python benchmarks/recovery.py

Each is timed from the assignment of its partitions until all of them are restored. Faust uses its RocksDB store,
raw bytes and no recovery delay. The last line is JSON.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from benchmarks.warm_table import fill_changelog, generate_profile_rows
from model.artifacts.registry import Registry
from streams.kafka.clients import Cluster
from streams.kafka.topics import create_topics
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings
from tests.support import audit
from tests.support.small_model import load_or_train_model
from tests.support.workers import WorkerProcess


def time_tripcast_recovery(
    broker: str, topics: TopicSettings, models_directory: Path, state_directory: Path, user_count: int
) -> float:
    with WorkerProcess(broker, topics, models_directory, state_directory) as worker:
        log = worker.wait_until_ready().log
    assert sum(map(int, re.findall(r"restored (\d+) records", log))) >= user_count
    timestamps = re.findall(r"^(\S+ \S+) INFO (?:assigned|partition \d+: restored)", log, re.MULTILINE)
    return (datetime.fromisoformat(timestamps[-1]) - datetime.fromisoformat(timestamps[0])).total_seconds()


def time_faust_recovery(broker: str, topics: TopicSettings, state_directory: Path, user_count: int) -> float:
    script = Path(__file__).parent / "baselines" / "recovery_in_faust.py"
    command = [sys.executable, script, broker, topics.get_name("changelog"), state_directory]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    assert (
        sum(len(audit.read_rocksdb_rows(database)) for database in state_directory.rglob("*.db")) >= user_count
    )  # plus offsets
    return float(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--models", type=Path, help="a models directory, to skip training a small model")
    arguments, topics = parser.parse_args(), TopicSettings()
    with tempfile.TemporaryDirectory() as temporary_directory, LocalKafka(Path(temporary_directory) / "kafka") as kafka:
        directory, cluster = Path(temporary_directory), Cluster(kafka.address)
        bundle, registry = load_or_train_model(arguments.models, directory), Registry(directory / "models")
        registry.promote_version(registry.add_bundle(bundle))
        create_topics(cluster, topics)
        fill_changelog(cluster, topics, generate_profile_rows(bundle), arguments.users)
        tripcast_s = time_tripcast_recovery(
            kafka.address, topics, registry.directory, directory / "tripcast", arguments.users
        )
        faust_s = time_faust_recovery(kafka.address, topics, directory / "faust", arguments.users)
    times = {
        "tripcast_s": round(tripcast_s, 2),
        "faust_s": round(faust_s, 2),
        "vs_faust": round(faust_s / tripcast_s, 1),
    }
    print(json.dumps({"users": arguments.users} | times))


if __name__ == "__main__":
    main()
