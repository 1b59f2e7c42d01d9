"""Trains on the earlier part of a data directory, replays the rest through Apache Kafka, and measures the worker.

    python benchmarks/replay_cost.py DATA

DATA holds dated Parquet files. The worker first consumes the earlier part, so that profiles are warm; the CPU time of
all its threads is then measured over the later part. Each user's last list is compared with `tripcast recommend`'s.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from streams.kafka.clients import Cluster
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings
from tests.support.replay_cost import measure_replay_cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    with tempfile.TemporaryDirectory() as temporary_directory, LocalKafka(Path(temporary_directory) / "kafka") as kafka:
        result = measure_replay_cost(data_directory, Path(temporary_directory), Cluster(kafka.address), TopicSettings())
    print(json.dumps(result))
    sys.exit(result["users"] != result["equal_lists"])


if __name__ == "__main__":
    main()
