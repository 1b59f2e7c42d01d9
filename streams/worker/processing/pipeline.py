"""Batches the agents' fetches and persists each batch: to the broker, then the table, then the offsets.

The next batch is computed while the broker stores the previous one, and is sent only after that one is acknowledged.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial

from model.records.record_types import DeadLetter, Request
from streams.decoding.registry.client import SchemaRegistry
from streams.decoding.sources import TopicDecoder
from streams.worker.adapter import BatchConsumer, Fetch
from streams.worker.processing.batch import Batch, BatchContext
from streams.worker.processing.forwarding import SourceReader
from streams.worker.processing.maintenance import Maintenance
from streams.worker.processing.metrics import Metrics
from streams.worker.processing.offsets import OffsetTracker
from streams.worker.processing.request_queue import RequestQueue
from streams.worker.processing.routing import DecodedFetch, resolve_references, route_fetch, route_source_fetch
from streams.worker.processing.schema_waits import SchemaWaits
from streams.worker.processing.throttle import OutputThrottle
from streams.worker.processing.writer import BatchWriter

_MAINTENANCE_INTERVAL_S = 0.25
_INPUT_WAIT_S = 0.001  # between two sweep steps, so that input can arrive


class Pipeline:
    def __init__(
        self,
        context: BatchContext,
        consumer: BatchConsumer,
        writer: BatchWriter,
        source_reader: SourceReader,
        registry: SchemaRegistry,
    ) -> None:
        self.context = context
        self.offsets = OffsetTracker(consumer)
        self.metrics = Metrics()
        self.schema_waits = SchemaWaits(consumer, registry)
        self.last_iteration_at = time.monotonic()  # start of the latest iteration of `run`
        self._consumer = consumer
        self._writer = writer
        self._source_reader = source_reader
        self.maintenance = Maintenance(context, writer, self.metrics)
        self._requests = RequestQueue(consumer.set_paused, context.models.rules, context.models.placements)
        self._fetch_queue: deque[DecodedFetch] = deque()
        self._queued_record_count = 0
        self._work_arrived = asyncio.Event()
        self._batch_count = 0
        self._write_task: asyncio.Task[None] | None = None

    def accept_fetch(self, stream: str, fetch: Fetch, table_partition: int | None) -> None:
        """Decode and enqueue `fetch`. Called by the Faust agents."""
        self._enqueue_fetch(partial(route_fetch, stream, self._check_request), fetch, table_partition)

    def accept_source_fetch(self, decoder: TopicDecoder, fetch: Fetch, table_partition: int | None) -> None:
        """`accept_fetch` for a producer's own topic."""
        if self.offsets.is_next_fetch(fetch) and (prefixes := decoder.find_unloaded_prefixes(fetch.records)):
            self.schema_waits.defer_fetch(fetch, prefixes)
            self._count_delivery()
        else:
            self._enqueue_fetch(partial(route_source_fetch, decoder), fetch, table_partition)

    def _check_request(self, request: Request) -> None:
        self.context.models.get_engine(request.user_id).check_request(request)

    def _enqueue_fetch(self, route: Callable[..., DecodedFetch], fetch: Fetch, table_partition: int | None) -> None:
        if self.offsets.admit_fetch(fetch):
            self.metrics.count_skipped(fetch)
            self._fetch_queue.append(
                route(fetch, self.offsets.is_replay(fetch), self.context.table_partition_count, table_partition)
            )
            self._update_queued_count(self._fetch_queue[-1].record_count)
        self._count_delivery()

    def _count_delivery(self) -> None:
        self._consumer.undelivered_count -= 1
        if self._consumer.undelivered_count <= 0:
            self._work_arrived.set()

    async def run(self, stopping: asyncio.Event) -> None:
        """Process batches until `stopping` is set, then publish the throttled lists."""
        try:
            await self._process_until(stopping)
            while self.context.throttle.oldest_held_batch is not None:
                await self._process_batch([], drain=True)
            await self._finish_write()
        finally:
            if self._write_task:
                self._write_task.cancel()
                await asyncio.gather(self._write_task, return_exceptions=True)
                self._write_task = None

    async def _process_until(self, stopping: asyncio.Event) -> None:
        next_maintenance_at = 0.0
        self._update_queued_count(0)
        while not stopping.is_set():
            self.last_iteration_at = now = time.monotonic()
            if now >= next_maintenance_at:
                next_maintenance_at = now + _MAINTENANCE_INTERVAL_S
                self.offsets.check_idle_positions()
                self._consumer.undelivered_count = 0  # Faust may have dropped a fetch
                await self.maintenance.run_due_tasks(self._finish_write)
            # Faust delivers the topics of one poll in separate iterations of the event loop. They make one batch.
            is_delivered = self._consumer.undelivered_count <= 0
            if is_delivered and not self._fetch_queue:
                self._consumer.may_fetch.set()
            has_fetches = is_delivered and self._fetch_queue
            has_live_work = has_fetches or self._requests or self.context.throttle.has_due_users(now)
            if self.maintenance.is_sweep_step_due(bool(has_live_work)):
                await self._finish_write()
                await self.maintenance.run_sweep_step()
            if has_live_work:
                await self._process_batch(self._take_fetches())
            elif self._write_task and self._write_task.done():
                await self._finish_write()
            elif not self._fetch_queue or self._consumer.undelivered_count > 0:
                self._work_arrived.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _INPUT_WAIT_S if self.maintenance.sweep.is_running else next_maintenance_at - now
                    ):
                        await self._work_arrived.wait()

    def clear(self) -> None:
        """Discard all uncommitted work. This worker or another will consume it again."""
        self._consumer.has_capacity.clear()
        self._fetch_queue.clear()
        self._requests.clear()
        self.context.unacknowledged_changes = {}
        self.maintenance.sweep.clear()
        self._queued_record_count = 0
        self.context.throttle = OutputThrottle(self.context.settings.min_interval_s)
        self.offsets.clear()

    def _take_fetches(self) -> list[DecodedFetch]:
        fetches, record_count = [], 0
        while self._fetch_queue and (
            not record_count or record_count + self._fetch_queue[0].record_count <= self.context.settings.batch_events
        ):
            fetches.append(self._fetch_queue.popleft())
            record_count += fetches[-1].record_count
        self._update_queued_count(-record_count)
        return fetches

    def _update_queued_count(self, delta: int) -> None:
        self._queued_record_count += delta
        if self._queued_record_count < self.context.settings.batch_events:
            self._consumer.has_capacity.set()
        else:
            self._consumer.has_capacity.clear()

    async def _process_batch(self, fetches: list[DecodedFetch], drain: bool = False) -> None:
        context = self.context
        await self._resolve_references(fetches)
        self._batch_count += 1
        batch = Batch(context, self._batch_count)
        batch.process_events(
            fetches, context.throttle.release_users(time.monotonic(), context.settings.batch_events, drain)
        )
        forwards = [forward for fetch in fetches for forward in fetch.forwards]
        responses = []
        for fetch in fetches:
            self._requests.add_fetch(fetch)
        for chunk in self._requests.take_chunks():
            messages = batch.process_requests([pending.request for pending in chunk])
            responses += [(*message, pending.source) for message, pending in zip(messages, chunk, strict=True)]
        end_offsets = self._requests.pop_finished_offsets()
        dead_letters: list[DeadLetter] = [dead_letter for fetch in fetches for dead_letter in fetch.dead_letters]
        unfenced_batches = [
            *self._writer.route_messages("forwarded", forwards, dead_letters),
            *self._writer.route_messages("responses", responses, dead_letters),
            *self._writer.route_dead_letters(dead_letters),
        ]
        output_batches = [*self._writer.route_feed(batch), *unfenced_batches]
        oldest_held_batch = context.throttle.oldest_held_batch

        async def write_batch() -> None:
            await self._writer.write_batch(batch, output_batches)
            context.unacknowledged_changes = {}
            self.offsets.finish_batch(batch.number, end_offsets, oldest_held_batch)
            self.metrics.count_input(batch, fetches, len(responses), dead_letters)

        await self._finish_write()
        context.unacknowledged_changes = batch.changes_by_partition
        await self._start_write(write_batch())

    async def _start_write(self, write: Coroutine[None, None, None]) -> None:
        """Return once the first request is sent, because computing the next batch blocks the event loop."""
        request_sent = self._writer.producer.request_sent
        request_sent.clear()
        self._write_task = asyncio.create_task(write)
        for event in (request_sent, self._work_arrived):
            self._write_task.add_done_callback(lambda _, event=event: event.set())  # type: ignore[misc]
        await request_sent.wait()

    async def _finish_write(self) -> None:
        """Wait until the previous batch is written, and raise its error if it has failed."""
        if self._write_task:
            await self._write_task
            self._write_task = None

    async def _resolve_references(self, fetches: list[DecodedFetch]) -> None:
        if sources := [pending.source for fetch in fetches for pending in fetch.requests if pending.is_reference]:
            values = await self._source_reader.read_values(sources)
            for fetch in fetches:
                resolve_references(fetch, values, self._check_request)
