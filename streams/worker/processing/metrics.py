"""The worker's metrics. They are aggregated once per batch, and converted to Prometheus families only on a scrape."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from model.records.record_types import DeadLetter
from streams.web.backend import Refusal
from streams.worker.adapter import Fetch
from streams.worker.processing.batch import Batch
from streams.worker.processing.routing import DecodedFetch

log = logging.getLogger(__name__)

_COUNTER_DESCRIPTIONS = {
    "events": "Events merged into profiles.",
    "filtered": "Shopping events dropped by the category filter.",
    "skipped_records": "Records that a source's condition or actions skipped.",
    "forwarded": "Records forwarded to their user's partition.",
    "requests": "Requests answered from the requests topic.",
    "dead_letters": "Records sent to the dead-letter topic.",
    "lists": "Lists published.",
    "fallback_lists": "Non-personalised fallback lists.",
    "held_back": "Lists delayed by min_interval_s, or suppressed as unchanged.",
    "republished_lists": "Lists published with no event, because the previous list was outdated.",
    "oversized_lists": "Placement lists withdrawn because they exceed the feeds topic's max.message.bytes.",
    "skipped_offsets": "Input offsets that retention removed before they were read.",
    "expired_users": "Idle profiles expired.",
    "batches": "Batches written to the broker.",
}
_DELAY_BOUNDS_MS = (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 60_000)
_DELAY_WINDOW_S = 5


class Metrics:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.recent_dead_letters: deque[Refusal] = deque(maxlen=50)
        self._delay_counts = np.zeros(len(_DELAY_BOUNDS_MS) + 1, np.int64)
        self._delay_sum_ms = 0
        self._recent_delays: deque[tuple[float, np.ndarray]] = deque()

    def count_skipped(self, fetch: Fetch) -> None:
        if fetch.is_skipped:
            offset_count, (topic, partition) = fetch.end - fetch.start, fetch.tp
            self.counts["skipped_offsets"] += offset_count
            log.error(
                "retention removed %d offsets of %s partition %d before they were read", offset_count, topic, partition
            )

    def count_sweep(self, batch: Batch, expired_count: int) -> None:
        self._count_lists(batch)
        self.counts["republished_lists"] += batch.list_count
        self.counts["expired_users"] += expired_count

    def count_input(
        self, batch: Batch, fetches: Sequence[DecodedFetch], request_count: int, dead_letters: Sequence[DeadLetter]
    ) -> None:
        now_ms, counts = time.time_ns() // 1_000_000, self.counts
        timestamps: list[int] = []
        for fetch in fetches:
            timestamps += fetch.timestamps
            counts["skipped_records"] += fetch.skipped_count
            counts["forwarded"] += len(fetch.forwards)
        for dead_letter in dead_letters:
            self.recent_dead_letters.append(
                Refusal(now_ms, dead_letter.topic, dead_letter.partition, dead_letter.offset, dead_letter.cause)
            )
        counts["requests"] += request_count
        counts["dead_letters"] += len(dead_letters)
        counts["events"] += batch.applied_count
        counts["filtered"] += len(timestamps) - batch.applied_count
        self._count_lists(batch)
        if timestamps:
            delays_ms = now_ms - np.array(timestamps, np.int64).clip(0, now_ms)
            self._delay_counts += np.bincount(
                np.searchsorted(_DELAY_BOUNDS_MS, delays_ms), minlength=len(self._delay_counts)
            )
            self._delay_sum_ms += int(delays_ms.sum())
            self._recent_delays.append((time.monotonic(), delays_ms))
            self._evict_old_delays()

    def compute_delay_percentiles_ms(self) -> tuple[float | None, float | None]:
        """Return the median and the 99th percentile over the last `_DELAY_WINDOW_S` seconds."""
        self._evict_old_delays()
        if not self._recent_delays:
            return None, None
        p50_ms, p99_ms = np.percentile(np.concatenate([delays_ms for _, delays_ms in self._recent_delays]), [50, 99])
        return float(p50_ms), float(p99_ms)

    def collect_families(self) -> Iterator[Metric]:
        for name, description in _COUNTER_DESCRIPTIONS.items():
            yield CounterMetricFamily(f"tripcast_{name}", description, self.counts[name])
        bounds = [*(str(bound / 1000) for bound in _DELAY_BOUNDS_MS), "+Inf"]
        yield HistogramMetricFamily(
            "tripcast_delay_seconds",
            "Time from an event's Kafka timestamp until the broker acknowledges its profile row and list.",
            buckets=list(zip(bounds, self._delay_counts.cumsum().tolist(), strict=True)),
            sum_value=self._delay_sum_ms / 1000,
        )

    def _count_lists(self, batch: Batch) -> None:
        if batch.oversized_count and not self.counts["oversized_lists"]:
            log.error(
                "a placement's list exceeds the feeds topic's max.message.bytes; raise that, or reduce k or fields"
            )
        self.counts.update(
            lists=batch.list_count,
            fallback_lists=batch.fallback_count,
            held_back=batch.held_back_count,
            oversized_lists=batch.oversized_count,
            batches=1,
        )

    def _evict_old_delays(self) -> None:
        while self._recent_delays and self._recent_delays[0][0] < time.monotonic() - _DELAY_WINDOW_S:
            self._recent_delays.popleft()
