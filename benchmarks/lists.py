"""Times filtered lists, reranking and similar items over HTTP, and the export of every user's list.

    python -m benchmarks.lists [http] [export] [--work DIR] [--users N] [--items N] [--calls N]

The model and the data are built on first use and cached in the work directory. The last line is JSON.

  http     two idle workers on Apache Kafka, with four campaigns; one client, sequential calls
  export   `tripcast export`, beside the engine's rate for the same lists on profiles in memory
"""

import argparse
import json
import re
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
import polars as pl

from benchmarks.api import Call, print_percentiles, start_workers, time_call
from benchmarks.list_workload import AIRPORTS, AMENITIES, CAMPAIGNS, PLACEMENTS, build_workload
from benchmarks.timing import run_in_subprocess, run_with_output
from model.artifacts.registry import Registry
from model.engine import Engine
from model.profiles.entry_format import TIME_MASK
from model.records.campaign_fold import CampaignFold
from model.records.record_types import Campaign, Request
from model.settings import Placement, Rules
from offline.data.event_log import EventLog
from offline.synthetic.large import STREAM_SHARES
from streams.settings import TopicSettings
from tests.support.audit import count_uncommitted

PARTS = ("http", "export")
HTTP_USER_COUNT = 1000
RERANKED_ITEM_COUNT = 500
ENGINE_USER_COUNT = 20_000


def build_calls(rng: np.random.Generator, item_count: int) -> dict[str, Call]:
    """Each call draws its user, items and filter values, so that few are served from a cache."""
    user_id, similar_path = f"u{rng.integers(HTTP_USER_COUNT)}", f"/v1/items/t{rng.integers(item_count)}/similar"
    list_path = f"/v1/users/{user_id}/recommendations"

    def draw_filter(*conditions: dict[str, Any]) -> str:
        common_conditions = [
            {"field": "stars", "gte": int(rng.integers(3, 6))},
            {"field": "amenities", "eq": str(rng.choice(AMENITIES))},
            {"field": "departs", "gte": f"2027-{rng.integers(1, 10):02}-{rng.integers(1, 29):02}"},
        ]
        return urlencode({"filter": json.dumps({"and": [*common_conditions, *conditions]})})

    include = [f"t{index}" for index in rng.choice(item_count, RERANKED_ITEM_COUNT, replace=False)]
    from_home = {"field": "airport", "eq": {"user": "home_airport"}}
    from_airport = {"field": "airport", "eq": str(rng.choice(AIRPORTS))}
    return {
        "list": (list_path, None),
        "list, 3 conditions": (f"{list_path}?{draw_filter()}", None),
        "list, 4 conditions": (f"{list_path}?{draw_filter(from_home)}", None),
        "list of a placement": (f"{list_path}?placement=filtered-email", None),
        "list, page 5": (f"{list_path}?page=5", None),
        "rerank 500": ("/v1/recommendations", json.dumps({"user_id": user_id, "include": include}).encode()),
        "similar": (similar_path, None),
        "similar, 3 conditions": (f"{similar_path}?{draw_filter()}", None),
        "similar, 4 conditions": (f"{similar_path}?{draw_filter(from_airport)}", None),
        "diagnosis": (f"/v1/users/{user_id}/diagnosis?item_id={include[0]}", None),
    }


def measure_http(directory: Path, item_count: int, call_count: int) -> dict[str, list[float]]:
    latencies_ms, rng = defaultdict(list), np.random.default_rng(0)
    with ExitStack() as stack:
        scratch_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster, worker = start_workers(
            stack, scratch_directory, directory / "models", placements=json.dumps(PLACEMENTS)
        )
        url = worker.url
        connection = stack.enter_context(closing(HTTPConnection(url.removeprefix("http://"))))
        time_call(connection, "/v1/events/campaigns", json.dumps(CAMPAIGNS).encode())
        for stream, source in [("users", "users.parquet"), *zip(STREAM_SHARES, STREAM_SHARES, strict=True)]:
            rows = pl.scan_parquet(directory / "history" / source)
            for chunk in (
                rows.filter(pl.col("user_id").str.slice(1).cast(int) < HTTP_USER_COUNT).collect().iter_slices(1000)
            ):
                time_call(connection, f"/v1/events/{stream}", chunk.write_json().encode())
        worker.wait_until(lambda: count_uncommitted(cluster, TopicSettings()) == 0)
        for _ in range(call_count):
            for name, call in build_calls(rng, item_count).items():
                latency_ms, responder_url = time_call(connection, *call)
                latencies_ms[name if responder_url == url else f"{name}, forwarded"].append(latency_ms)
    return print_percentiles(latencies_ms)


def measure_engine(directory: Path) -> dict[str, int]:
    """Lists per second by placement, with no reading or writing."""
    placements = {name: Placement(**settings) for name, settings in PLACEMENTS.items()}
    campaigns = CampaignFold(Campaign(**fields) for fields in CAMPAIGNS)
    engine = Engine(Registry(directory / "models").load_live_bundle(), Rules(), placements, campaigns)
    engine.warm_up()
    log = EventLog.from_directory(directory / "history")
    user_ids, rates = log.user_ids[:ENGINE_USER_COUNT], {}
    rows = log.build_profile_rows(range(len(user_ids)), TIME_MASK)
    for placement in (None, *placements):
        requests, start_time = [Request("anyone", placement=placement)] * len(rows), time.perf_counter()
        engine.render_recommendations(user_ids, rows, requests)
        rates[placement or "default"] = round(len(rows) / (time.perf_counter() - start_time))
    return rates


def measure_export(directory: Path, placement: str, suffix: str) -> dict[str, float]:
    """`lists_per_second` covers loading the model, ranking and writing. `seconds` is the whole command."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch_directory:
        path = Path(scratch_directory, f"lists.{suffix}")
        options = ("--placement", placement, "--data", directory / "data", "--models", directory / "models")
        usage, output = run_with_output("export", "--out", path, *options, TRIPCAST_PLACEMENTS=json.dumps(PLACEMENTS))
        file_mb = path.stat().st_size >> 20
    step_times = re.findall(r"\[ *([\d.]+)s\] (.*)", output)
    read_seconds = next(float(seconds) for seconds, step in step_times if "computing the lists" in step)
    list_count = int(re.findall(r"wrote ([\d,]+) lists to", output)[0].replace(",", ""))
    return usage._asdict() | {
        "lists": list_count,
        "read_seconds": read_seconds,
        "lists_per_second": round(list_count / (float(step_times[-1][0]) - read_seconds)),
        "file_mb": file_mb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    parser.add_argument("--work", type=Path, default=Path("work"), help="the cache of the model and the data")
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=270_000)
    parser.add_argument("--calls", type=int, default=1000, help="HTTP calls of each kind")
    parser.add_argument("--formats", nargs="+", choices=("parquet", "jsonl"), default=["parquet"])
    parser.add_argument("--placement", choices=PLACEMENTS, default="email", help="of the export")
    arguments = parser.parse_args()
    directory = arguments.work.resolve() / f"lists-{arguments.users}-users-{arguments.items}-items"
    if not (directory / "data").exists():
        run_in_subprocess(build_workload, directory, arguments.users, arguments.items)
    results: dict[str, Any] = {"users": arguments.users, "items": arguments.items}
    if "export" in (arguments.parts or PARTS):
        results["engine"] = run_in_subprocess(measure_engine, directory)  # which also compiles the kernels
        print("engine, lists per second:", results["engine"], flush=True)
        for suffix in arguments.formats:
            results[suffix] = measure_export(directory, arguments.placement, suffix)
            print(suffix, results[suffix], flush=True)
    if "http" in (arguments.parts or PARTS):
        results["p50_p99_ms"] = measure_http(directory, arguments.items, arguments.calls)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
