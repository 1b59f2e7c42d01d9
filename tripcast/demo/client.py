"""The demo's Kafka client: it produces scenario and background events, and consumes the recommendations."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from kafka.consumer.fetcher import ConsumerRecord

from model.errors import UserError
from model.records.record_types import STREAMS, Recommendation
from offline.synthetic.events import Row
from streams.kafka.sender import Message, Sender, build_message

BACKGROUND_EVENTS_PER_SECOND = 40
RESPONSE_TIMEOUT_S = 120


class DeadlineReachedError(Exception):
    """The demo has streamed for the duration given by `--seconds`."""


class DemoClient:
    def __init__(
        self,
        sender: Sender,
        output_batches: Iterator[list[ConsumerRecord]],
        background_events: Iterator[tuple[str, Row]],
        check_worker: Callable[[], object],
    ) -> None:
        self.sent_count = self.received_count = 0
        self.deadline = float("inf")
        self._sender, self._check_worker = sender, check_worker
        self._output_batches, self._background_events = output_batches, background_events
        self._request_ids = map("demo-{}".format, itertools.count(1))
        self._background_sent_at = time.monotonic()
        self._last_ts = 0

    def send_messages(self, messages: Sequence[Message]) -> None:
        self._sender.send_messages(messages)
        self.sent_count += len(messages)

    def send_events(self, events: Sequence[tuple[str, Row]]) -> Recommendation:
        """Send one user's `events` with current timestamps, and wait for the recommendation that reflects them all."""
        self.send_messages(self._build_messages(events))
        last_ts = self._last_ts
        return self._wait_for_recommendation(
            events[0][1]["user_id"], lambda recommendation: recommendation.as_of >= last_ts
        )

    def send_request(self, user_id: str, **filters: object) -> Recommendation:
        request_id = next(self._request_ids)
        self.send_messages(
            self._build_messages([("requests", {"user_id": user_id, "request_id": request_id, **filters})])
        )
        return self._wait_for_recommendation(user_id, lambda recommendation: recommendation.request_id == request_id)

    def poll_for(self, duration_s: float) -> None:
        deadline = time.monotonic() + duration_s
        while time.monotonic() < deadline:
            self._poll()

    def _wait_for_recommendation(self, user_id: str, predicate: Callable[[Recommendation], bool]) -> Recommendation:
        deadline = time.monotonic() + RESPONSE_TIMEOUT_S
        while time.monotonic() < deadline:
            for recommendation in self._poll():
                if recommendation.user_id == user_id and predicate(recommendation):
                    return recommendation
        raise UserError(f"the worker published no list for {user_id} in {RESPONSE_TIMEOUT_S} seconds")

    def _poll(self) -> list[Recommendation]:
        now = time.monotonic()
        if now > self.deadline:
            raise DeadlineReachedError
        self._check_worker()
        # At most every 0.1 s, because the embedded broker is slow with many small batches.
        if (elapsed_s := min(now - self._background_sent_at, 1)) >= 0.1:
            self._background_sent_at = now
            events = itertools.islice(self._background_events, round(elapsed_s * BACKGROUND_EVENTS_PER_SECOND))
            self.send_messages(self._build_messages(events))
        values = [message.value for message in next(self._output_batches) if message.value]
        self.received_count += len(values)
        return [msgspec.json.decode(value, type=Recommendation) for value in values]

    def _build_messages(self, events: Iterable[tuple[str, Row]]) -> list[Message]:
        messages = []
        for stream, row in events:
            self._last_ts = max(self._last_ts + 1, int(time.time() * 1000))
            messages.append(build_message(msgspec.convert(row | {"ts": self._last_ts}, STREAMS[stream])))
        return messages
