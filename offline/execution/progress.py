"""Reports the current stage, and estimates the time left from the nominal costs of the stages still to run."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

REPORT_INTERVAL_S = 15
# The measured speed replaces the nominal one gradually: both count equally after this many nominal seconds.
PRIOR_SECONDS = 10


class Stage(NamedTuple):
    """The costs are CPU seconds on one core. They only affect the estimate of the time left."""

    name: str
    fixed_seconds: float = 0
    seconds_per_million_events: float = 0


class ProgressTracker:
    def __init__(self, on_progress: Callable[[str], None], parallelism: int = 1) -> None:
        self.seconds_by_stage: defaultdict[str, float] = defaultdict(float)  # summed over tasks
        self._on_progress, self._parallelism = on_progress, parallelism
        self._expected_costs: defaultdict[str, list[float]] = defaultdict(list)
        self._started_counts, self._finished_counts = Counter[str](), Counter[str]()
        self._remaining_cost = self._finished_cost = 0.0
        self._planned_at = self._finished_at = self._reported_at = time.monotonic()
        self._reported_names: set[str] = set()

    def expect_stages(self, stages: Iterable[Stage], event_count: int) -> None:
        """Add `stages` to the estimate. A stage that is listed twice is expected to start twice."""
        if not self._expected_costs:
            self._planned_at = self._finished_at = time.monotonic()
        for stage in stages:
            cost = stage.fixed_seconds + stage.seconds_per_million_events * event_count / 1e6
            self._expected_costs[stage.name].append(cost)
            self._remaining_cost += cost

    @property
    def has_remaining_stages(self) -> bool:
        return any(self._expected_costs.values())

    def start_tasks(self, stage: Stage, task_count: int, is_expected: bool) -> float:
        """Returns the nominal cost of each task."""
        if self._started_counts[stage.name] == self._finished_counts[stage.name]:
            self._started_counts[stage.name] = self._finished_counts[stage.name] = 0
        self._started_counts[stage.name] += task_count
        costs = self._expected_costs.get(stage.name)
        return costs.pop(0) / max(task_count, 1) if is_expected and costs else 0

    def finish_task(self, stage: Stage, cost: float, seconds: float | None) -> None:
        """`seconds` is None for a task that an earlier run finished."""
        self._finished_counts[stage.name] += 1
        self._remaining_cost -= cost
        if seconds is not None:
            self.seconds_by_stage[stage.name] += seconds
            self._finished_cost += cost
            self._finished_at = time.monotonic()

    def report_stages(self, stages: Iterable[Stage]) -> None:
        """Report the running `stages` if one of them is new, or if the last report is REPORT_INTERVAL_S old."""
        names, now = dict.fromkeys(stage.name for stage in stages).keys(), time.monotonic()
        if not names or (names <= self._reported_names and now - self._reported_at < REPORT_INTERVAL_S):
            return
        self._reported_names, self._reported_at = set(names), now
        parts = [
            f"{name} ({self._finished_counts[name]} of {count} tasks done)"
            if (count := self._started_counts[name]) > 1
            else name
            for name in names
        ]
        if self._remaining_cost > 1e-6:
            elapsed = self._finished_at - self._planned_at
            rate = (elapsed + PRIOR_SECONDS / self._parallelism) / (self._finished_cost + PRIOR_SECONDS)
            estimate = self._remaining_cost * rate
            parts.append(f"about {format_duration(max(estimate - (now - self._finished_at), estimate / 10))} left")
        self._on_progress("; ".join(parts))

    def report_totals(self) -> None:
        totals = sorted(self.seconds_by_stage.items(), key=lambda pair: -pair[1])
        self._on_progress("seconds in tasks: " + "; ".join(f"{name} {seconds:.1f}" for name, seconds in totals))


def format_duration(seconds: float) -> str:
    return f"{max(round(seconds), 1)} s" if seconds < 90 else f"{round(seconds / 60)} min"
