"""How long an idle worker takes to republish every list after a swap, and the lists that contain a withdrawn item.

    python benchmarks/republish.py --users 100000

The last line is JSON. `live_delay_ms` is the maximum delay of the events sent, one at a time, during the swap's sweep.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from benchmarks.warm_table import generate_event
from model.artifacts.registry import Registry
from model.records.record_types import Behaviour, Item
from streams.kafka.clients import Cluster
from streams.kafka.sender import Sender, build_message, open_sender
from streams.kafka.topics import create_topics
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings
from tests.support import audit
from tests.support.small_model import load_or_train_model
from tests.support.workers import WorkerProcess


def time_sweep(worker: WorkerProcess, sender: Sender | None) -> dict[str, float]:
    """Time from now until the sweep has ended. With `sender`, live events are sent meanwhile."""
    start_time, republished_before, delays_ms = (
        time.monotonic(),
        worker.get_metrics()["tripcast_republished_lists_total"],
        [0.0],
    )
    while True:
        metrics = worker.get_metrics()
        list_count = metrics["tripcast_republished_lists_total"] - republished_before
        if list_count and not metrics["tripcast_sweep_partitions"]:
            seconds = round(time.monotonic() - start_time, 1)
            return {"lists": int(list_count), "seconds": seconds, "live_delay_ms": round(max(delays_ms))}
        if sender and list_count:
            sender.send_messages([build_message(Behaviour("live", f"p{len(delays_ms)}", int(time.time())))])
            delays_ms.append(worker.get_json("/v1/workers")[0]["status"]["delay_p99_ms"] or 0)
        time.sleep(0.1)


def measure_republishing(directory: Path, user_count: int, models_directory: Path | None) -> dict[str, object]:
    bundle, registry, rng = (
        load_or_train_model(models_directory, directory),
        Registry(directory / "models"),
        random.Random(0),
    )
    registry.promote_version(registry.add_bundle(bundle))
    item_ids, now_ms = [item.item_id for item in bundle.items], time.time_ns() // 1_000_000
    with LocalKafka(directory / "kafka") as broker:
        cluster, topics = Cluster(broker.address), TopicSettings()
        create_topics(cluster, topics)
        with (
            open_sender(cluster, topics) as sender,
            WorkerProcess(broker.address, topics, registry.directory, directory / "state") as worker,
        ):
            for _ in range(3):
                sender.send_messages(
                    [build_message(generate_event(f"u{index}", item_ids, rng, now_ms)) for index in range(user_count)]
                )
            worker.wait_until(lambda: audit.count_uncommitted(cluster, topics) == 0)
            worker.wait_until(lambda: worker.get_json("/v1/workers")[0]["status"]["delay_p99_ms"] is None)
            registry.promote_version(registry.add_bundle(bundle))
            swap = time_sweep(worker, sender)
            popular_id = worker.get_json("/v1/users/unknown/recommendations")["items"][0]["item_id"]
            sender.send_messages([build_message(Item(popular_id, available=False))])
            withdrawal = time_sweep(worker, None)
    del withdrawal["live_delay_ms"]
    return {"users": user_count, "items": len(item_ids), "swap": swap, "withdrawal": withdrawal}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--models", type=Path, help="a models directory, to skip training a small model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(measure_republishing(Path(directory), arguments.users, arguments.models)))


if __name__ == "__main__":
    main()
