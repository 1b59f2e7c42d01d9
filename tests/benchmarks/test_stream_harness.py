"""The logic that turns the stream benchmark's counters into its figures."""

import math

import numpy as np
import pytest

from benchmarks.baselines import textbook
from benchmarks.throughput import measurements, report
from benchmarks.throughput.systems import CounterSnapshot


class SimulatedSystem:
    """A load generator and its system on a simulated clock. `get_rate` and `get_compiler_share` take the time."""

    system = "simulated"

    def __init__(self, monkeypatch, get_rate, get_compiler_share=lambda _: 0):
        self.run, self.get_rate, self.get_compiler_share = self, get_rate, get_compiler_share
        self.time_s = self.sent_count = self.processed_count = self.compiler_cpu_s = self.capacity = 0
        monkeypatch.setattr(measurements, "time", self)

    def sleep(self, duration_s):
        self.processed_count = min(self.sent_count, self.processed_count + self.get_rate(self.time_s) * duration_s)
        self.compiler_cpu_s += self.get_compiler_share(self.time_s) * duration_s
        self.time_s += duration_s

    def read_counters(self):
        return CounterSnapshot(self.time_s, self.processed_count, self.processed_count, self.time_s)

    def read_compiler_cpu_s(self):
        return self.compiler_cpu_s

    def send_until(self, event_count):
        self.sent_count = max(self.sent_count, event_count)

    def flush_producer(self):
        pass

    def wait_until_processed(self):
        self.processed_count = self.sent_count


def test_warm_up_lasts_while_the_rate_rises(monkeypatch):
    system = SimulatedSystem(monkeypatch, lambda time_s: 1000 + 1000 * min(time_s, 20))
    assert 20 <= measurements.warm_up_system(system) <= 26
    assert system.capacity == pytest.approx(21_000)


def test_warm_up_does_not_end_on_a_plateau_while_the_compiler_runs(monkeypatch):
    system = SimulatedSystem(
        monkeypatch, lambda time_s: 5000 if time_s < 30 else 20_000, lambda time_s: 0.5 if time_s < 30 else 0
    )
    assert measurements.warm_up_system(system) >= 30
    assert system.capacity == pytest.approx(20_000)


def test_warm_up_fails_if_the_rate_never_flattens(monkeypatch):
    with pytest.raises(RuntimeError, match="still rising"):
        measurements.warm_up_system(SimulatedSystem(monkeypatch, lambda time_s: 1000 * math.exp(time_s / 20)))


@pytest.mark.parametrize("capacity_estimate", [1000, 7000, 10_000, 30_000])
def test_a_window_never_includes_time_without_a_backlog(monkeypatch, capacity_estimate):
    system = SimulatedSystem(monkeypatch, lambda _: 10_000)
    system.capacity = capacity_estimate
    metrics = measurements.measure_throughput(system, 12)
    assert metrics["events_per_s"] == 10_000
    assert 6 <= metrics["seconds"] <= 12


def test_recall_counts_padding_and_repeated_items_as_misses():
    items, queries = np.arange(100, dtype=np.float32)[:, None], np.array([[1], [-1]], np.float32)
    thresholds = textbook.compute_thresholds(queries, items)
    assert textbook.compute_recall([range(80, 100), range(20)], queries, items, thresholds) == 1
    assert textbook.compute_recall([[80, *[-1] * 19], [0, 0, *range(20, 38)]], queries, items, thresholds) == 2 / 40


def test_the_last_line_has_each_ratio_and_the_delay_at_half_capacity():
    def build_runs(**rates):
        return {system: {"events_per_s": rate, "cpu_us_per_event": 1e6 / rate} for system, rate in rates.items()}

    headline = report.compute_headline_ratios(
        {
            "small": build_runs(faust=1000, quix=4000, kafka_streams=10_000, tripcast=20_000),
            "large": build_runs(kafka_streams=5000, tripcast=15_000),
            "delay": {"tripcast": [{"load": load, "p99_ms": load * 100} for load in (0.25, 0.5, 0.8)]},
            "swap_large": {"p99_ratio": 1.25},
        }
    )
    assert {name: value for name, value in headline.items() if not name.endswith("_by_cpu")} == {
        "vs_faust": 20,
        "vs_quix": 5,
        "vs_kafka_streams": 2,
        "vs_kafka_streams_large": 3,
        "p99_ms": 50,
        "swap_p99_ratio_large": 1.25,
    }
