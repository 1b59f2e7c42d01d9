"""Decides when the sweep takes a step and how large it is, because live events wait for each step."""

import math

MIN_ITEMS_PER_STEP, MAX_ITEMS_PER_STEP = 800, 10_000  # summed over the step's lists
TIME_FRACTION = 0.05  # the sweep's fraction of the time while there is live input
IDLE_AFTER_S = 0.02  # longer than the gap between two fetches of a steady input


class SweepPacer:
    """Steps are small and rate-limited while there is live input. Without any, their size doubles each time."""

    def __init__(self) -> None:
        self.item_limit = MIN_ITEMS_PER_STEP
        self._live_work_at = self._next_step_at = self._step_started_at = -math.inf

    def is_step_due(self, now: float, has_live_work: bool) -> bool:
        """Call this whenever the pipeline looks for work."""
        if has_live_work:
            self._live_work_at, self.item_limit = now, MIN_ITEMS_PER_STEP
        self._step_started_at = now
        return now >= self._next_step_at or self._is_idle()

    def record_step(self, now: float) -> None:
        self._next_step_at = self._step_started_at + (now - self._step_started_at) / TIME_FRACTION
        if self._is_idle():
            self.item_limit = min(2 * self.item_limit, MAX_ITEMS_PER_STEP)

    def _is_idle(self) -> bool:
        return self._step_started_at >= self._live_work_at + IDLE_AFTER_S
