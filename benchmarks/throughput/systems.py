"""Starts each of the four systems on new topics and a warm table, and reads its progress counters."""

import os
import re
import shutil
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil
from kafka import KafkaConsumer

from benchmarks.baselines.warm_state import fill_state_stores
from benchmarks.throughput import peers
from benchmarks.throughput.source_formats import SourceFormat
from benchmarks.throughput.workload import PARTITION_COUNT, STREAMS, Workload
from streams.kafka.changelog_format import RESERVED_PREFIX
from streams.kafka.clients import Cluster
from streams.kafka.reading import get_offset_range, read_offset_range
from streams.kafka.topics import create_topics
from streams.settings import TopicSettings, WorkerSettings
from streams.worker.state.table import build_rocksdb_options
from tests.fixtures.registries import create_source_topics
from tests.support.workers import TIMEOUT_S, WorkerProcess

SYSTEMS = (*peers.PEERS, "tripcast")
CORES = sorted(os.sched_getaffinity(0))
MEASURED_CORE, OTHER_CORES = CORES[-1:], CORES[:-1] or CORES


class CounterSnapshot(NamedTuple):
    time_s: float
    event_count: int
    recommendation_count: int
    cpu_s: float


@dataclass
class RunningSystem:
    system: str
    cluster: Cluster
    topics: TopicSettings
    directory: Path
    consumer: KafkaConsumer
    cores: Collection[int]
    source_topics: dict[str, str] = field(default_factory=dict)  # by stream; they replace the native topics
    env: dict[str, str] = field(default_factory=dict)
    processes: list[subprocess.Popen] = field(default_factory=list)
    workers: list[WorkerProcess] = field(default_factory=list)  # Tripcast's

    def count_recommendations(self) -> int:
        return sum(get_offset_range(self.consumer, self.topics.get_name("recommendations"))[1].values())

    def read_counters(self) -> CounterSnapshot:
        event_counts = [worker.get_metrics()["tripcast_events_total"] for worker in self.workers]
        recommendation_count, now = self.count_recommendations(), time.monotonic()
        cpu_s = sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in self.processes)
        # A baseline has no event counter, and publishes one recommendation per event.
        return CounterSnapshot(
            now, int(sum(event_counts)) if event_counts else recommendation_count, recommendation_count, cpu_s
        )

    def read_compiler_cpu_s(self) -> float:
        """The CPU time of a JVM's JIT compiler threads; 0 for any other process."""
        cpu_s = 0.0
        for process in self.processes:
            for thread in psutil.Process(process.pid).threads():
                with suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
                    if "Compiler" in Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text():
                        cpu_s += thread.user_time + thread.system_time
        return cpu_s

    def read_disk_bytes(self) -> int:
        """The bytes that the processes have read from the block device, which excludes page cache hits."""
        return sum(psutil.Process(process.pid).io_counters().read_bytes for process in self.processes)

    @contextmanager
    def occupy_cores(self) -> Iterator[None]:
        """Run on `cores` in this context. Afterwards the system idles on the others, and leaves `cores` to the next."""
        self._set_affinity(self.cores)
        yield
        self._set_affinity(OTHER_CORES)

    def _set_affinity(self, cores: Collection[int]) -> None:
        for process in self.processes:
            for thread in psutil.Process(process.pid).threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                logs = "".join(log.read_text()[-3000:] for log in self.directory.glob("*.log"))
                raise RuntimeError(f"{self.system} exited, or the condition was not met in {TIMEOUT_S} s:\n{logs}")
            time.sleep(0.1)

    def measure_changelog_row_bytes(self) -> float:
        """The median size of the last rows in the changelog; 0 while there are none."""
        sizes = []
        for topic in self.consumer.topics():
            if self.topics.prefix in topic and "changelog" in topic:  # Quix Streams and Kafka Streams name their own.
                _, end_offsets = get_offset_range(self.consumer, topic)
                start_offsets = {partition: max(end - 50, 0) for partition, end in end_offsets.items()}
                sizes += [
                    len(message.value)
                    for messages in read_offset_range(self.consumer, start_offsets, end_offsets)
                    for message in messages
                    if not message.key.startswith(RESERVED_PREFIX)  # control records, which may be tombstones
                ]
        return statistics.median(sizes or [0])


@contextmanager
def pin_to_cores(cores: Collection[int]) -> Iterator[None]:
    """Processes started in this context inherit the CPU affinity `cores`."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def prepare_state(system: str, workload: Workload) -> None:
    if system != "tripcast":
        peers.prepare_search(system, workload)
    marker = workload.directory / f"{system}.filled"
    if marker.exists():
        return
    shutil.rmtree(workload.directory / system, ignore_errors=True)
    if system == "tripcast":
        fill_state_stores(
            workload.directory, system, "rows.msgpack", build_rocksdb_options(WorkerSettings().store_memory_mb << 20)
        )
    else:
        peers.fill_state(system, workload)
    marker.touch()


@contextmanager
def start_system(
    system: str,
    workload: Workload,
    cluster: Cluster,
    temporary_directory: Path,
    worker_count: int = 1,
    cores: Collection[int] = MEASURED_CORE,
    source_format: SourceFormat | None = None,
    program: Sequence[str] = ("-m", "tripcast"),
    env: Mapping[str, str] | None = None,
) -> Iterator[RunningSystem]:
    """Run `system`. `program` is for Tripcast. On exit, fail unless the changelog shows warm profiles."""
    topics = TopicSettings(prefix=f"{system}-{uuid.uuid4().hex[:8]}")
    create_topics(cluster, topics)
    directory = temporary_directory / topics.prefix
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory)
        stack.callback(_delete_topics, cluster, topics.prefix)
        run = RunningSystem(system, cluster, topics, directory, stack.enter_context(cluster.open_consumer()), cores)
        run.env |= env or {}
        if source_format:
            run.source_topics = {stream: f"{topics.prefix}.source-{stream}" for stream in STREAMS}
            run.env |= source_format.build_environment(run.source_topics)
            create_source_topics(cluster, dict.fromkeys(run.source_topics.values(), PARTITION_COUNT))
        if system == "tripcast":
            shutil.copytree(workload.models_directory, directory / "models", copy_function=_link_or_copy)
        for state_directory in (directory / f"state-{index}" for index in range(worker_count)):
            for partition in range(PARTITION_COUNT):
                database = state_directory / _get_database_path(system, topics, partition)
                shutil.copytree(workload.directory / system / str(partition), database, copy_function=_link_or_copy)
            with pin_to_cores(cores):
                _start_process(run, workload, state_directory, program)
            stack.callback(run.processes[-1].wait)
            stack.callback(run.processes[-1].kill)
        run.wait_until(
            lambda: all(_count_assigned_partitions(worker) == PARTITION_COUNT // worker_count for worker in run.workers)
        )
        run.wait_until(lambda: all(worker.is_ready() for worker in run.workers))
        yield run
        run.wait_until(run.measure_changelog_row_bytes)
        warm_profiles = workload.load_list("rows.msgpack" if run.workers else "profiles.msgpack")
        if run.measure_changelog_row_bytes() < 0.8 * statistics.median(map(len, warm_profiles)):
            raise RuntimeError(f"{system} did not find the warm profiles, so its results would be inflated")


def _start_process(run: RunningSystem, workload: Workload, state_directory: Path, program: Sequence[str]) -> None:
    env = peers.ENV | run.env
    if run.system == "tripcast":
        run.workers.append(
            WorkerProcess(run.cluster.broker, run.topics, run.directory / "models", state_directory, env, program)
        )
        run.processes.append(run.workers[-1].process)
        return
    command = [*peers.build_command(run.system, workload), run.cluster.broker, run.topics.prefix, state_directory]
    with state_directory.with_suffix(".log").open("wb") as log:
        run.processes.append(subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log))


def _get_database_path(system: str, topics: TopicSettings, partition: int) -> str:
    if system == "quix":
        return f"{topics.prefix}/default/{'--'.join(map(topics.get_name, STREAMS))}/{partition}"
    if system == "kafka_streams":
        return f"{topics.prefix}/0_{partition}/rocksdb/profiles"
    return f"v1/tables/profiles-{partition}.db"


def _link_or_copy(source: str, target: str) -> None:
    """SST files are immutable, so runs share them by hard link. Reading the file loads it into the page cache."""
    (os.link if source.endswith(".sst") else shutil.copy)(source, target)
    Path(target).read_bytes()


def _count_assigned_partitions(worker: WorkerProcess) -> int:
    assignments = re.findall(r"assigned partitions \[(.*)\]", worker.log)
    return len(re.findall(r"\d+", assignments[-1])) if assignments else 0


def _delete_topics(cluster: Cluster, prefix: str) -> None:
    with cluster.open_admin() as admin:
        admin.delete_topics([topic for topic in admin.list_topics() if prefix in topic])
