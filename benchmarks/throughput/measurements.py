"""Measures throughput on a backlog, delay at a fixed event rate, and delay across a model swap."""

import time
from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Producer

from benchmarks.throughput.systems import CounterSnapshot, RunningSystem
from benchmarks.throughput.workload import STREAMS
from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry
from model.storage.atomic import replace_file
from streams.kafka.reading import get_offset_range, read_offset_range
from tests.support.workers import TIMEOUT_S

INITIAL_EVENT_COUNT = 1000
_POLL_INTERVAL_S = 0.5
_WARM_UP_INTERVAL_S = 3  # the rate is flat when one such interval is no faster than the one before
_WARM_UP_BACKLOG_S = 2
_MAX_RATE_GROWTH = 0.02
_MAX_COMPILER_SHARE = 0.02  # of the process's CPU time
_BACKLOG_MARGIN = 1.25
_BACKLOG_RESERVE = 0.05  # the share of a backlog that remains at the end of a window, at least


class _RecommendationHeader(msgspec.Struct):
    as_of: int
    model: str = ""


class LoadGenerator:
    """Sends the events in order. The constructor waits until the system has processed the first few.

    A peer does the same work for a repeated event, so its events repeat when they run out. Tripcast would skip them.
    """

    def __init__(self, run: RunningSystem, messages: pl.DataFrame) -> None:
        self.run, self.messages, self.sent_count = run, messages, 0
        self.capacity = 0.0  # the latest estimate, in events per second
        self._topic_by_stream = {stream: run.topics.get_name(stream) for stream in STREAMS} | run.source_topics
        options = {"partitioner": "murmur2", "queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 1 << 21}
        self._producer = Producer({"bootstrap.servers": run.cluster.broker, "log_level": 0, **options})
        self.send_until(INITIAL_EVENT_COUNT)
        self.wait_until_processed()

    def send_until(self, event_count: int) -> None:
        if self.run.workers and event_count > self.messages.height:
            raise RuntimeError(f"{self.run.system} needs more than {self.messages.height:,} events; increase --events")
        while self.sent_count < event_count:
            messages = self.messages.slice(self.sent_count % self.messages.height, event_count - self.sent_count)
            for stream, key, value, _ in messages.iter_rows():
                self._producer.produce(self._topic_by_stream[stream], value, key)
            self.sent_count += messages.height
        self._producer.poll(0)

    def flush_producer(self) -> None:
        self._producer.flush()

    def wait_until_processed(self) -> None:
        self.flush_producer()
        self.run.wait_until(lambda: self.run.read_counters().event_count >= self.sent_count)


def warm_up_system(generator: LoadGenerator) -> float:
    """Keep a backlog until the rate has stopped rising, and return the seconds that this took.

    A JVM's rate is also flat while its JIT compiler takes a steady share of the core, so the compiler must be idle too.
    """
    run, span = generator.run, round(_WARM_UP_INTERVAL_S / _POLL_INTERVAL_S)
    snapshots, compiler_cpu_s, peak_rate = [run.read_counters()], [run.read_compiler_cpu_s()], 1000.0
    while (elapsed_s := snapshots[-1].time_s - snapshots[0].time_s) < TIMEOUT_S:
        generator.send_until(snapshots[-1].event_count + round(peak_rate * _WARM_UP_BACKLOG_S))
        time.sleep(_POLL_INTERVAL_S)
        snapshots.append(run.read_counters())
        compiler_cpu_s.append(run.read_compiler_cpu_s())
        peak_rate = max(peak_rate, _compute_rate(*snapshots[-2:]))
        if len(snapshots) <= 2 * span:
            continue
        first, middle, last = snapshots[-1 - 2 * span :: span]
        generator.capacity = _compute_rate(middle, last)
        is_flat = 0 < generator.capacity <= _compute_rate(first, middle) * (1 + _MAX_RATE_GROWTH)
        if is_flat and compiler_cpu_s[-1] - compiler_cpu_s[-1 - span] <= _MAX_COMPILER_SHARE * (
            last.cpu_s - middle.cpu_s
        ):
            generator.wait_until_processed()
            return round(elapsed_s, 1)
    raise RuntimeError(f"the rate of {run.system} was still rising after {TIMEOUT_S} s")


def measure_throughput(generator: LoadGenerator, duration_s: float) -> dict[str, float]:
    """Rates while a warm system consumes a backlog. The window ends early if the backlog is about to run out."""
    run, backlog_count = generator.run, round(generator.capacity * (duration_s + 1) * _BACKLOG_MARGIN)
    generator.send_until(generator.sent_count + backlog_count)
    generator.flush_producer()
    time.sleep(_POLL_INTERVAL_S)
    first = last = run.read_counters()
    while last.time_s < first.time_s + duration_s:
        time.sleep(_POLL_INTERVAL_S)
        if (snapshot := run.read_counters()).event_count > generator.sent_count - _BACKLOG_RESERVE * backlog_count:
            break
        last = snapshot
    generator.wait_until_processed()
    wall_s, event_count, recommendation_count, cpu_s = np.subtract(last, first).tolist()
    if wall_s < duration_s / 2:  # the estimate was far too low, as after a stall of the machine
        generator.capacity *= 2
        return measure_throughput(generator, duration_s)
    generator.capacity = event_count / wall_s
    return {
        "events_per_s": round(event_count / wall_s),
        "lists_per_s": round(recommendation_count / wall_s),
        "cpu_us_per_event": round(cpu_s / event_count * 1e6, 1),
        "seconds": round(wall_s, 1),
    }


def _compute_rate(first: CounterSnapshot, last: CounterSnapshot) -> float:
    return (last.event_count - first.event_count) / (last.time_s - first.time_s)


def measure_delay(generator: LoadGenerator, rate: float, duration_s: float) -> dict[str, float]:
    events = _run_at_rate(generator, rate, lambda elapsed_s: elapsed_s > 1 + duration_s)
    return {"rate": round(rate), **_summarize_delays(events.filter(pl.col("scheduled_s") >= 1))}


def measure_swap(generator: LoadGenerator, rate: float, duration_s: float) -> dict[str, dict[str, float] | float]:
    """Delay for `duration_s` before a new model is promoted, and from then until 2 seconds after it is served."""
    registry, (worker,) = Registry(generator.run.directory / "models"), generator.run.workers
    version = registry.add_bundle(registry.load_live_bundle())
    milestones_s: dict[str, float] = {}

    def is_finished(elapsed_s: float) -> bool:
        if "promoted" not in milestones_s and elapsed_s > 1 + duration_s:
            # `promote_version` would first load the bundle to validate it, and the sender would fall behind meanwhile.
            replace_file(registry.directory / POINTER_FILE, msgspec.json.encode(ModelPointer(live=version)))
            milestones_s["promoted"] = elapsed_s
        elif "promoted" in milestones_s and "serving" not in milestones_s and f"serving model {version}" in worker.log:
            milestones_s["serving"] = elapsed_s
        return elapsed_s > milestones_s.get("serving", np.inf) + 2

    events = _run_at_rate(generator, rate, is_finished).filter(pl.col("scheduled_s") >= 1)
    before, during = (
        events.filter((pl.col("scheduled_s") < milestones_s["promoted"]) == is_before) for is_before in (True, False)
    )
    delays = {"before": _summarize_delays(before), "during": _summarize_delays(during)}
    return {
        "rate": round(rate),
        "p99_ratio": round(delays["during"]["p99_ms"] / delays["before"]["p99_ms"], 2),
        "seconds_to_first_new_list": round(
            during.filter(model=version)["published_s"].min() - milestones_s["promoted"], 1
        ),
        **delays,
    }


def send_at_rate(generator: LoadGenerator, rate: float, is_finished: Callable[[float], bool]) -> float:
    """Send until `is_finished(elapsed_s)`, and wait for the system. Returns the Unix time of the start."""
    first_index, start_time = generator.sent_count, time.time()
    while not is_finished(elapsed_s := time.time() - start_time):
        generator.send_until(first_index + int(elapsed_s * rate) + 1)
        time.sleep(0.001)
    generator.wait_until_processed()
    return start_time


def _run_at_rate(generator: LoadGenerator, rate: float, is_finished: Callable[[float], bool]) -> pl.DataFrame:
    """Each event's `scheduled_s` send time, and `published_s` for its recommendation, in seconds from the start.

    The load is open-loop: the sender never waits for the system, and its own lateness counts as delay. The
    recommendations are read only afterwards, with the broker's timestamps, so that reading them takes no CPU from the
    run.
    """
    run, first_index = generator.run, generator.sent_count
    topic = run.topics.get_name("recommendations")
    _, start_offsets = get_offset_range(run.consumer, topic)
    start_time = send_at_rate(generator, rate, is_finished)
    decode = msgspec.json.Decoder(_RecommendationHeader).decode
    rows = [
        ((header := decode(message.value)).as_of, header.model, (message.timestamp + 0.5) / 1000 - start_time)
        for messages in read_offset_range(run.consumer, start_offsets, get_offset_range(run.consumer, topic)[1])
        for message in messages
    ]
    recommendations = pl.DataFrame(rows, schema=["ts", "model", "published_s"], orient="row").group_by("ts").first()
    events = pl.DataFrame(
        {
            "ts": generator.messages["ts"][np.arange(first_index, generator.sent_count) % generator.messages.height],
            "scheduled_s": np.arange(generator.sent_count - first_index) / rate,
        }
    )
    return events.join(recommendations, on="ts", how="left")


def _summarize_delays(events: pl.DataFrame) -> dict[str, float]:
    """`without_list` counts the events that got no list because the user's next event was in the same batch."""
    published = events.drop_nulls("published_s").sort("published_s")
    delays_ms = (published["published_s"] - published["scheduled_s"]).to_numpy() * 1000
    p50, p99 = np.percentile(delays_ms, [50, 99]).tolist()
    summary = {
        "p50_ms": p50,
        "p99_ms": p99,
        "longest_silence_ms": published["published_s"].diff().max() * 1000,
    }
    return {name: round(value, 1) for name, value in summary.items()} | {
        "without_list": events.height - published.height
    }
