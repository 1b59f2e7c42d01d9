"""The last two minutes of a worker's status samples, so that the dashboard's charts are populated when it opens."""

import asyncio
import logging
import time
from collections import deque

import msgspec

from streams.web.backend import Backend

log = logging.getLogger(__name__)

MAX_SAMPLES = 120


class Sample(msgspec.Struct):
    """One worker's throughput, lag and delay over one second."""

    events_per_second: float
    lists_per_second: float
    lag: int
    delay_p50_ms: float | None
    delay_p99_ms: float | None


class StatusHistory:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.samples: deque[Sample] = deque(maxlen=MAX_SAMPLES)

    async def collect_samples(self) -> None:
        event_count = list_count = 0
        sampled_at = time.monotonic()
        while True:
            await asyncio.sleep(1)
            try:
                status, now = self._backend.get_status(), time.monotonic()
            except Exception:  # nothing awaits this task, so an exception would silently stop the sampling
                log.exception("cannot read the worker's status")
                continue
            elapsed_s = now - sampled_at
            rates = (
                round((status.events - event_count) / elapsed_s, 1),
                round((status.lists - list_count) / elapsed_s, 1),
            )
            self.samples.append(Sample(*rates, status.lag, status.delay_p50_ms, status.delay_p99_ms))
            event_count, list_count, sampled_at = status.events, status.lists, now
