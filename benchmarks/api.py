"""Times each HTTP call on two idle workers and Apache Kafka: one client, sequential calls.

    python -m benchmarks.api [--models DIR] [--calls N]

The last line is JSON with the median and 99th percentile of each call, in milliseconds.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlencode

import numpy as np

from model.artifacts.registry import Registry
from model.records.record_types import Item
from streams.kafka.clients import Cluster
from streams.kafka.topics import create_topics
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings
from tests.support.audit import count_uncommitted
from tests.support.small_model import load_or_train_model
from tests.support.workers import WorkerProcess

USER_COUNT = 100
Call = tuple[str, bytes | None]


def build_click_call(items: list[Item], event_count: int) -> Call:
    rng, now_s = np.random.default_rng(0), time.time()
    item_indices = enumerate(rng.integers(len(items), size=event_count))
    events = [
        {"user_id": f"u{index % USER_COUNT}", "item_id": items[item_index].item_id, "ts": now_s}
        for index, item_index in item_indices
    ]
    return "/v1/events/travel", json.dumps(events).encode()


def build_read_calls(user_id: str, item: Item, items: list[Item]) -> dict[str, Call]:
    list_path = f"/v1/users/{user_id}/recommendations"
    exclusions = {"user_id": user_id, "exclude": [other.item_id for other in items[:500]]}
    return {
        "list": (list_path, None),
        "list in a place": (f"{list_path}?{urlencode({'place': item.place or ''})}", None),
        "list near a point": (f"{list_path}?near={item.lat or 0},{item.lon or 0},100", None),
        "list under a price": (f"{list_path}?max_price={item.price or 0}", None),
        "list with 500 exclusions": ("/v1/recommendations", json.dumps(exclusions).encode()),
        "profile": (f"/v1/users/{user_id}", None),
        "similar items": (f"/v1/items/{quote(item.item_id, safe='')}/similar", None),
    }


def time_call(connection: HTTPConnection, path: str, body: bytes | None) -> tuple[float, str]:
    """Return the latency in milliseconds, and the URL of the worker that responded."""
    start_time = time.perf_counter()
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{path}: {response.status} {content!r}")
    return (time.perf_counter() - start_time) * 1000, response.headers["Tripcast-Worker"]


def measure_latencies(
    worker: WorkerProcess, cluster: Cluster, items: list[Item], call_count: int
) -> dict[str, list[float]]:
    url, latencies_ms = worker.url, defaultdict(list)
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for event_count in (1, 1000):
            call = build_click_call(items, event_count)
            latencies_ms[f"post {event_count}"] = [
                time_call(connection, *call)[0] for _ in range(max(call_count // 10, 1))
            ]
        worker.wait_until(lambda: count_uncommitted(cluster, TopicSettings()) == 0)
        for index in range(call_count):
            for name, call in build_read_calls(f"u{index % USER_COUNT}", items[index % len(items)], items).items():
                latency_ms, responder_url = time_call(connection, *call)
                latencies_ms[name if responder_url == url else f"{name}, forwarded"].append(latency_ms)
    return latencies_ms


def start_workers(
    stack: ExitStack, directory: Path, models_directory: Path, **settings: object
) -> tuple[Cluster, WorkerProcess]:
    """Start Apache Kafka and two workers. Returns the first worker, once both have partitions."""
    cluster, topics = Cluster(stack.enter_context(LocalKafka(directory / "kafka")).address), TopicSettings()
    create_topics(cluster, topics)
    settings["http__max_requests_per_second"] = 10**6
    workers = [
        stack.enter_context(WorkerProcess(cluster.broker, topics, models_directory, directory / name, **settings))
        for name in ("first", "second")
    ]
    workers[0].wait_until(
        lambda: all(worker.is_ready() and worker.get_metrics()["tripcast_partitions"] for worker in workers)
    )
    return cluster, workers[0]


def print_percentiles(latencies_ms: dict[str, list[float]]) -> dict[str, list[float]]:
    """Print and return the median and 99th percentile of each call."""
    percentiles = {name: np.percentile(latencies_ms[name], [50, 99]).round(2).tolist() for name in sorted(latencies_ms)}
    for name, (p50_ms, p99_ms) in percentiles.items():
        print(f"{name:40} p50 {p50_ms:8.2f} ms   p99 {p99_ms:8.2f} ms")
    return percentiles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=Path, help="use this directory's live model, not a small synthetic one")
    parser.add_argument("--calls", type=int, default=1000, help="calls of each kind")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bundle, registry = load_or_train_model(arguments.models, directory), Registry(directory / "models")
        registry.promote_version(registry.add_bundle(bundle))
        cluster, worker = start_workers(stack, directory, registry.directory)
        latencies_ms = measure_latencies(worker, cluster, bundle.items, arguments.calls)
    percentiles = print_percentiles(latencies_ms)
    print(json.dumps({"items": len(bundle.items), "p50_p99_ms": percentiles}))


if __name__ == "__main__":
    main()
