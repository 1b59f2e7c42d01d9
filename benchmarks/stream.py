"""Benchmarks Tripcast and a textbook recommender on Faust, Quix Streams and Kafka Streams, in turn, on one core.

All four get the same broker, events, bundle and warm profiles, keep a changelog, and publish lists of 20. The last
line is JSON.

It needs Linux, Java 25 (a JDK), Maven 3.10, and uv on the PATH or in $UV; `make benchmark` provides uv. The first run
trains the models, installs the peers and tunes their searches, and caches all of that in the work directory.

parts:
  small, skewed, large   throughput: 10,000 items; the same with Zipf-distributed users; 270,000 items
  delay                  event-to-list delay at half of each peer's capacity, and up to 80% of Tripcast's
  swap, swap_large       Tripcast's delay across a model swap, at half its capacity
  floor, floor_large     CPU time per event by stage, of Tripcast and of its worker with no model
  disk                   Tripcast with 16 MB for RocksDB, and with the table's files evicted from the page cache
  data                   throughput with the users and events of --data, and the live model of --models
  sources                Tripcast on native records, and on the same events as Segment JSON and as Avro
  scaling                Tripcast with 1, 2 and 4 workers on all cores

`delay` and the swaps take capacities from this run, or else from the last one's results in the work directory.
"""

import argparse
import gc
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

from benchmarks.throughput import report
from benchmarks.throughput.data_workload import DataWorkload
from benchmarks.throughput.suite import BenchmarkSuite
from benchmarks.throughput.systems import OTHER_CORES, SYSTEMS, prepare_state
from benchmarks.throughput.workload import Workload
from model.errors import UserError
from streams.kafka.clients import Cluster
from streams.local_broker.local_kafka import LocalKafka

PARTS = (  # in the order of execution
    *("small", "skewed", "delay", "swap", "floor", "disk", "sources", "scaling"),
    *("large", "swap_large", "floor_large", "data"),
)
QUICK_PARTS = ("small", "delay", "large")
_BROKER_PROPERTIES = {"log.message.timestamp.type": "LogAppendTime", "log.segment.delete.delay.ms": "1000"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--quick", action="store_true", help="100,000 users, one round of 5 seconds; small, large and one delay"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--work", type=Path, default=Path("work/stream"), help="cache, results and plot")
    parser.add_argument("--data", type=Path, help="a data directory, for the part `data`")
    parser.add_argument("--models", type=Path, help="a models directory that was trained on --data")
    parser.add_argument("--users", type=int)
    parser.add_argument("--events", type=int, help="maximum number of events for Tripcast in one part")
    parser.add_argument("--seconds", type=float, help="length of a throughput window")
    parser.add_argument("--rounds", type=int, help="windows per system; the median is reported")
    parser.add_argument("--prepare", action="store_true", help="fill the cache, and measure nothing")
    parser.add_argument("--rebuild", action="store_true", help="rebuild the cache, as after a change to the model")
    if parser.parse_args().quick:
        parser.set_defaults(users=100_000, events=2_000_000, seconds=5, rounds=1)
    else:
        parser.set_defaults(users=1_000_000, events=4_000_000, seconds=12, rounds=3)
    arguments = parser.parse_args()
    default_parts = [
        *(QUICK_PARTS if arguments.quick else set(PARTS) - {"data"}),
        *(["data"] if arguments.data else []),
    ]
    arguments.parts = [part for part in PARTS if part in (arguments.parts or default_parts)]
    arguments.systems = [system for system in SYSTEMS if system in arguments.systems]
    if len({"data" in arguments.parts, bool(arguments.data), bool(arguments.models)}) > 1:
        parser.error("--data, --models and the part `data` require each other")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops the systems and removes their files
    parts, work_directory = arguments.parts, arguments.work.resolve()
    workloads = {
        part: DataWorkload.from_directories(work_directory, arguments.data, arguments.models, arguments.events)
        if part == "data"
        else Workload(work_directory, arguments.users, 270_000 if "large" in part else 10_000, arguments.events)
        for part in parts
    }
    for workload in dict.fromkeys(workloads.values()):
        if arguments.rebuild:
            shutil.rmtree(workload.directory, ignore_errors=True)
        print(f"preparing {workload.directory}", flush=True)
        workload.prepare_cache()
        for system in {*arguments.systems, "tripcast"}:
            prepare_state(system, workload)
    if arguments.prepare:
        return

    results_file = work_directory / f"{arguments.users}-users.json"
    results = json.loads(results_file.read_text()) if results_file.exists() else {}
    gc.disable()  # a garbage collection pause in the sender would count as delay
    os.sched_setaffinity(0, OTHER_CORES)  # keeps the broker and the sender off the measured core
    with (
        tempfile.TemporaryDirectory(dir=work_directory) as temporary_directory,
        LocalKafka(Path(temporary_directory), heap_mb=1024, quick_start=False, properties=_BROKER_PROPERTIES) as kafka,
        BenchmarkSuite(
            Cluster(kafka.address),
            Path(temporary_directory),
            workloads,
            arguments.systems,
            arguments.seconds,
            arguments.rounds,
            arguments.quick,
            results,
        ) as suite,
    ):
        for part in parts:
            results[part] = suite.measure_part(part)
            results_file.write_text(json.dumps(results, indent=1))
    if "large" in parts and "tripcast" in arguments.systems:
        print(*report.format_sizing_estimate(results["large"]["tripcast"]), sep="\n")
    report.plot_results(results, results_file.with_suffix(".png"))
    print(f"results in {results_file}, plot in {results_file.with_suffix('.png')}")
    print(json.dumps(report.compute_headline_ratios({part: results[part] for part in parts})))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(f"error: {error}") from None
