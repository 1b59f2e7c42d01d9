"""The parts of the stream benchmark. A system stays running, and warm, through the rounds of a part."""

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import polars as pl

from benchmarks.throughput import instrumented_worker, measurements, peers, source_formats
from benchmarks.throughput.measurements import LoadGenerator
from benchmarks.throughput.page_cache import evict_table_files
from benchmarks.throughput.peer_check import check_published_lists
from benchmarks.throughput.systems import CORES, start_system
from benchmarks.throughput.workload import Workload
from streams.kafka.clients import Cluster
from tests.support.apicurio import run_apicurio

LOAD_FACTORS = (0.1, 0.25, 0.5, 0.65, 0.8)
LIMITED_STORE_MEMORY_MB = 16
_MIN_DELAY_WINDOW_S = 5


@dataclass
class BenchmarkSuite:
    cluster: Cluster
    temporary_directory: Path
    workloads: dict[str, Workload]  # by part
    systems: list[str]
    duration_s: float
    round_count: int
    is_quick: bool  # `delay` then measures only Tripcast, at half its capacity
    results: dict
    _running: dict[str, tuple[LoadGenerator, ExitStack]] = field(default_factory=dict)  # by system

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop every system, even if stopping one fails."""
        stack = ExitStack()
        for _, system_stack in self._running.values():
            stack.push(system_stack)
        stack.__exit__(*exception)

    def measure_part(self, part: str) -> dict:
        self._stop_systems()
        match part:
            case "delay":
                systems = ["tripcast"] if self.is_quick else self.systems
                return {system: self._measure_delays(system) for system in systems}
            case "swap" | "swap_large":
                return self._measure_swap(part)
            case "floor" | "floor_large":
                return {name: self._measure_stages(part, name) for name in ("floor", "tripcast")}
            case "disk":
                return self._measure_limited_memory(part)
            case "sources":
                return self._measure_sources(part)
            case "scaling":
                return {worker_count: self._measure_workers(part, worker_count) for worker_count in (1, 2, 4)}
            case _:
                return self._compare_systems(part)

    def _stop_systems(self) -> None:
        while self._running:
            _, (_, stack) = self._running.popitem()
            stack.close()

    def _compare_systems(self, part: str) -> dict:
        workload, details = self.workloads[part], {}
        for system in self.systems:
            with self._use_system(part, system) as generator:
                details[system] = {}
                if system in peers.PEERS and part != "skewed":
                    details[system]["search"] = peers.list_searches(system, workload)[0]
                    details[system]["recall"] = check_published_lists(generator, workload)
                details[system]["warm_up_s"] = measurements.warm_up_system(generator)
            _print_metrics(f"{part}, {system}", details[system])
        runs = self._measure_rounds(part, self.systems, 1 if part == "skewed" else self.round_count)
        runs = {system: run | details[system] for system, run in runs.items()}
        if "tripcast" in runs and part != "skewed":
            disk_bytes = _measure_table_bytes(self._running["tripcast"][0])
            runs["tripcast"] |= _print_metrics(
                f"{part}, tripcast",
                {
                    "recall": round(workload.measure_recall(), 4),
                    "disk_bytes_per_user": round(disk_bytes / workload.user_count),
                },
            )
        return runs

    def _measure_rounds(self, part: str, names: Collection[str], round_count: int) -> dict:
        """The median window of each running system in `names`, from interleaved rounds."""
        windows: dict[str, list[dict]] = {name: [] for name in names}
        for name in [*names] * round_count:
            with self._use_system(part, name) as generator:
                metrics = measurements.measure_throughput(generator, self.duration_s)
            windows[name].append(_print_metrics(f"{part}, {name}", metrics))
        return {name: _select_median_run(runs) for name, runs in windows.items()}

    def _measure_delays(self, system: str) -> list[dict]:
        capacity = self._get_capacity(system)
        rates = {capacity / 2}
        if not self.is_quick:
            rates |= {other / 2 for other in map(self._get_capacity, self.systems) if other < capacity}
            rates |= {capacity * load_factor for load_factor in LOAD_FACTORS if system == "tripcast"}
        with self._use_system("delay", system) as generator:
            if system == "kafka_streams":
                measurements.warm_up_system(generator)
            self._warm_up_broker(generator, capacity / 2)
            points = []
            for rate in sorted(rates):
                runs = [
                    _print_metrics(
                        f"delay, {system}",
                        {"load": round(rate / capacity, 3)}
                        | measurements.measure_delay(generator, rate, max(self.duration_s / 2, _MIN_DELAY_WINDOW_S)),
                    )
                    for _ in range(self.round_count if rate == capacity / 2 else 1)
                ]
                points.append(_select_median_run(runs, "p99_ms"))
        self._stop_systems()
        return points

    def _measure_swap(self, part: str) -> dict:
        rate = self._get_capacity("tripcast", "large" if part == "swap_large" else "small") / 2
        with self._use_system(part, "tripcast") as generator:
            self._warm_up_broker(generator, rate)
            runs = [
                _print_metrics(part, measurements.measure_swap(generator, rate, self.duration_s))
                for _ in range(self.round_count)
            ]
        return _select_median_run(runs, "p99_ratio")

    def _warm_up_broker(self, generator: LoadGenerator, rate: float) -> None:
        """The broker's JVM compiles its code for small requests meanwhile."""
        measurements.send_at_rate(generator, rate, lambda elapsed_s: elapsed_s > 8)

    def _measure_stages(self, part: str, name: str) -> dict:
        stages_file = self.temporary_directory / "stages.json"
        program = instrumented_worker.build_program(stages_file, is_floor=name == "floor")
        with self._use_system(part, "tripcast", program=program) as generator:
            measurements.warm_up_system(generator)
            start_cpu_s = instrumented_worker.read_stage_times(stages_file)
            metrics = measurements.measure_throughput(generator, self.duration_s)
            cpu_s = instrumented_worker.read_stage_times(stages_file) - start_cpu_s
        self._stop_systems()
        scale = metrics["cpu_us_per_event"] / cpu_s.total()
        stages = {stage: round(cpu_s[stage] * scale, 1) for stage in instrumented_worker.STAGES}
        return _print_metrics(f"{part}, {name}", metrics | {"stages_us": stages})

    def _measure_limited_memory(self, part: str) -> dict:
        runs = {}
        with self._use_system(part, "tripcast") as generator:
            measurements.warm_up_system(generator)
            runs["default"] = _print_metrics(
                f"{part}, default", measurements.measure_throughput(generator, self.duration_s)
            )
        self._stop_systems()
        env = {"TRIPCAST_WORKER__STORE_MEMORY_MB": str(LIMITED_STORE_MEMORY_MB)}
        with self._use_system(part, "tripcast", env=env) as generator:
            table_mb = round(_measure_table_bytes(generator) / 2**20)
            with evict_table_files(generator.run.directory):
                measurements.warm_up_system(generator)
                start_bytes, start_count = generator.run.read_disk_bytes(), generator.sent_count
                metrics = measurements.measure_throughput(generator, self.duration_s)
                read_bytes = (generator.run.read_disk_bytes() - start_bytes) / (generator.sent_count - start_count)
        limits = {"table_mb": table_mb, "store_memory_mb": LIMITED_STORE_MEMORY_MB}
        runs["limited"] = _print_metrics(
            f"{part}, limited", metrics | limits | {"disk_read_bytes_per_event": round(read_bytes)}
        )
        return runs

    def _measure_workers(self, part: str, worker_count: int) -> dict:
        with self._use_system(part, "tripcast", worker_count=worker_count, cores=CORES) as generator:
            measurements.warm_up_system(generator)
            metrics = measurements.measure_throughput(generator, self.duration_s)
        self._stop_systems()
        return _print_metrics(f"{part}, {worker_count} x tripcast", metrics)

    def _measure_sources(self, part: str) -> dict:
        native_messages = _build_messages(self.workloads[part], False)
        with run_apicurio(self.temporary_directory) as registry_url:
            formats = {
                "native": None,
                "mapped_json": source_formats.build_segment_format(native_messages),
                "avro": source_formats.build_avro_format(native_messages, registry_url),
            }
            for name, source_format in formats.items():
                messages = source_format.messages if source_format else native_messages
                self._start_system(part, name, "tripcast", messages, source_format=source_format)
                with self._use_system(part, name) as generator:
                    measurements.warm_up_system(generator)
            runs = self._measure_rounds(part, formats, self.round_count)
            for name, (generator, _) in self._running.items():
                counters = generator.run.workers[0].get_metrics()
                if any(counters[f"tripcast_{counter}_total"] for counter in ("dead_letters", "skipped_records")):
                    raise RuntimeError(f"the worker rejected or skipped {name} messages")
                runs[name]["message_bytes"] = round(generator.messages["value"].bin.size().mean())
        return runs

    def _get_capacity(self, system: str, part: str = "small") -> float:
        if system not in self.results.get(part, {}):
            raise SystemExit(f"run the part `{part}` for {system} first")
        return self.results[part][system]["events_per_s"]

    @contextmanager
    def _use_system(self, part: str, name: str, **options: object) -> Iterator[LoadGenerator]:
        """Give the measured core to a system, which is started with `options` unless it is running."""
        if name not in self._running:
            messages = _build_messages(self.workloads[part], part == "skewed")
            self._start_system(part, name, name, messages, **{"env": peers.ENV_BY_PART.get(part)} | options)
        generator, _ = self._running[name]
        with generator.run.occupy_cores():
            yield generator

    def _start_system(self, part: str, name: str, system: str, messages: pl.DataFrame, **options: object) -> None:
        with ExitStack() as stack:
            run = stack.enter_context(
                start_system(system, self.workloads[part], self.cluster, self.temporary_directory, **options)
            )
            self._running[name] = LoadGenerator(run, messages), stack.pop_all()


@lru_cache(maxsize=1)
def _build_messages(workload: Workload, is_skewed: bool) -> pl.DataFrame:
    return workload.build_messages(is_skewed).rechunk()


def _measure_table_bytes(generator: LoadGenerator) -> int:
    return sum(file.stat().st_size for file in generator.run.directory.glob("state-0/**/*") if file.is_file())


def _select_median_run(runs: list[dict], metric: str = "events_per_s") -> dict:
    median_run = sorted(runs, key=lambda run: run[metric])[(len(runs) - 1) // 2]
    return median_run | {"rounds": [run[metric] for run in runs]}


def _print_metrics(title: str, metrics: dict) -> dict:
    print(f"{title}: {json.dumps(metrics)}", flush=True)
    return metrics
