"""A worker's memory, disk and CPU at 100,000 and 1,000,000 users, and the delay that a model swap adds.

    python benchmarks/memory.py

For each size, a worker restores the table onto an empty disk, consumes a backlog of events from uniformly drawn users,
and then swaps its model under a steady load. The last line is JSON. The exit code is 1 if memory exceeds its bound.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.warm_table import fill_changelog, generate_event, generate_profile_rows
from model.artifacts.bundle import Bundle
from model.artifacts.registry import Registry
from streams.kafka.clients import Cluster
from streams.kafka.sender import build_message, open_sender
from streams.kafka.topics import create_topics
from streams.local_broker.local_kafka import LocalKafka
from streams.settings import TopicSettings, WorkerSettings
from tests.support import audit
from tests.support.small_model import load_or_train_model
from tests.support.workers import WorkerProcess

NON_STORE_MEMORY_MB = 550  # with a small model; docs/operations.md states this bound
STEADY_EVENTS_PER_S = 2000
STEADY_DURATION_S = 10


def measure_worker(
    cluster: Cluster, bundle: Bundle, directory: Path, user_count: int, backlog_size: int
) -> dict[str, float]:
    topics, registry, rng = TopicSettings(prefix=f"users{user_count}"), Registry(directory / "models"), random.Random(0)
    item_ids = [item.item_id for item in bundle.items]
    registry.promote_version(registry.add_bundle(bundle))
    create_topics(cluster, topics)
    fill_changelog(cluster, topics, generate_profile_rows(bundle), user_count)

    def send_events(event_count: int) -> None:
        now_ms = time.time_ns() // 1_000_000
        sender.send_messages(
            [
                build_message(generate_event(f"u{rng.randrange(user_count)}", item_ids, rng, now_ms))
                for _ in range(event_count)
            ]
        )

    def measure_max_delay() -> float:
        """Send a steady load, and return the highest p99 delay in milliseconds that the worker reports."""
        start_time, delays_ms = time.monotonic(), []
        for step in range(STEADY_DURATION_S * 20):
            send_events(STEADY_EVENTS_PER_S // 20)
            if step % 20 == 19:
                delays_ms.append(worker.get_json("/v1/workers")[0]["status"]["delay_p99_ms"] or 0)
            time.sleep(max(0.0, start_time + (step + 1) / 20 - time.monotonic()))
        return max(delays_ms)

    with WorkerProcess(
        cluster.broker, topics, registry.directory, directory / "state", worker__session_timeout_s=300
    ) as worker:
        with open_sender(cluster, topics) as sender:
            initial_metrics = worker.wait_until_ready().get_metrics()
            worker.suspend()  # so that the whole backlog is waiting when it resumes
            for _ in range(backlog_size // 10_000):
                send_events(10_000)
            worker.resume()
            worker.wait_until(lambda: audit.count_uncommitted(cluster, topics) == 0, 900)
            cpu_s = worker.get_metrics()["process_cpu_seconds_total"] - initial_metrics["process_cpu_seconds_total"]
            worker.wait_until(lambda: worker.get_json("/v1/workers")[0]["status"]["delay_p99_ms"] is None)
            steady_p99_ms = measure_max_delay()
            registry.promote_version(version := registry.add_bundle(bundle))
            swap_p99_ms = measure_max_delay()
            while version not in worker.log:
                swap_p99_ms = max(swap_p99_ms, measure_max_delay())
        peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[0]
        worker.stop()
    return {
        "users": user_count,
        "peak_mb": int(peak_kb) // 1024,
        "disk_bytes_per_user": sum(file.stat().st_size for file in worker.state_directory.rglob("*")) // user_count,
        "cpu_us_per_event": round(cpu_s / backlog_size * 1e6, 1),
        "p99_ms": round(steady_p99_ms),
        "p99_ms_during_swap": round(swap_p99_ms),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--events", type=int, default=400_000, help="size of the backlog")
    parser.add_argument("--models", type=Path, help="a models directory, to skip training a small model")
    arguments, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary_directory, LocalKafka(Path(temporary_directory) / "kafka") as kafka:
        bundle = load_or_train_model(arguments.models, Path(temporary_directory))
        for user_count in arguments.users:
            results.append(
                measure_worker(
                    Cluster(kafka.address),
                    bundle,
                    Path(temporary_directory) / str(user_count),
                    user_count,
                    arguments.events,
                )
            )
            print(results[-1], flush=True)
    bound_mb = WorkerSettings().store_memory_mb + NON_STORE_MEMORY_MB
    print(json.dumps({"bound_mb": bound_mb, "sizes": results}))
    sys.exit(any(result["peak_mb"] > bound_mb for result in results))


if __name__ == "__main__":
    main()
