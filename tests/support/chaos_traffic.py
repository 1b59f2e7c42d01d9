"""The input of a chaos run, built so that any lost event is detected, and a producer that survives broker restarts."""

import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from confluent_kafka import Producer
from msgspec.structs import replace

from model.profiles import entry_format
from model.records.record_types import Behaviour, Campaign, Event, Item, Location, Review, Travel, User
from streams.kafka.partitioner import compute_partition
from streams.kafka.sender import build_message
from streams.settings import TopicSettings

SHOPPING_EVENT_COUNT, LOCATION_EVENT_COUNT, TRAVEL_EVENT_COUNT = 12, 5, 3  # per user
DELETED_SHARE = 0.04
_BURST_INTERVAL_S = 0.1
_CLOCK_SKEW_MS = 6 * 3_600_000

assert all(
    count < entry_format.ENTRY_KINDS[kind].recent_limit
    for count, kind in (
        (SHOPPING_EVENT_COUNT, entry_format.SHOP),
        (LOCATION_EVENT_COUNT, entry_format.CELL),
        (TRAVEL_EVENT_COUNT, entry_format.TRIP),
    )
)


class Scenario(NamedTuple):
    """The input and its expected result, which is known by construction and not from the product's deletion rule."""

    events: list[Event]
    surviving_events: list[Event]
    erased_users: set[str]


def make_scenario(event_count: int, item_ids: Sequence[str], rng: random.Random) -> Scenario:
    """Every event is within the profile's limits and has a distinct day and token, so each adds an entry to the row.

    A user's events are sent close together and out of order. Final lists are therefore published throughout the run,
    and no later event repairs a stale one. Some users are deleted after an event with a future timestamp and an undated
    review, which are then redelivered. A third of those users send a new event after the deletion.
    """
    events_per_user, now_ms = (
        SHOPPING_EVENT_COUNT + LOCATION_EVENT_COUNT + TRAVEL_EVENT_COUNT,
        time.time_ns() // 1_000_000 - 10_000,
    )
    user_count = -(-event_count // events_per_user)
    max_jitter = user_count / 30
    keyed_events: list[tuple[float, Event]] = []
    scenario = Scenario([], [], set())
    for user_index in range(user_count):
        user_id = f"chaos{user_index}"
        timestamps = [now_ms - day * entry_format.DAY_MS for day in rng.sample(range(1, 100), events_per_user)]
        events: list[Event] = [
            Behaviour(user_id, f"p{index}", timestamps.pop()) for index in rng.sample(range(5000), SHOPPING_EVENT_COUNT)
        ]
        events += [
            Location(user_id, timestamps.pop(), 20 + 6 * index + rng.random(), rng.uniform(0, 130))
            for index in range(LOCATION_EVENT_COUNT)
        ]
        events += [Travel(user_id, item_id, timestamps.pop()) for item_id in rng.sample(item_ids, TRAVEL_EVENT_COUNT)]
        if rng.random() < DELETED_SHARE:
            events += [
                Behaviour(user_id, "fast clock", now_ms + _CLOCK_SKEW_MS),
                Review(user_id, rng.choice(item_ids), 4),
            ]
            keyed_events += [(user_index + rng.uniform(max_jitter, 2 * max_jitter) + 2, event) for event in events[-4:]]
            if rng.random() < 1 / 3:
                scenario.surviving_events.append(Behaviour(user_id, "after returning", now_ms + 1000))
                keyed_events.append((user_index + rng.uniform(0, 2 * max_jitter), scenario.surviving_events[-1]))
                keyed_events.append((user_index + max_jitter + 1, User(user_id, now_ms, deleted=True)))
            else:
                scenario.erased_users.add(user_id)
                keyed_events.append(
                    (user_index + max_jitter + 1, User(user_id, rng.choice((now_ms, None)), deleted=True))
                )
        else:
            scenario.surviving_events.extend(events)
        keyed_events += [(user_index + rng.uniform(0, max_jitter), event) for event in events]
    scenario.events.extend(event for _, event in sorted(keyed_events, key=lambda pair: pair[0]))
    return scenario


class TrafficProducer:
    """A producer that sends 10% of its events to a random partition with no key, and 2% of them twice."""

    def __init__(
        self, broker: str, topics: TopicSettings, partition_counts: dict[str, int], rng: random.Random
    ) -> None:
        options = {"enable.idempotence": True, "compression.type": "lz4", "message.timeout.ms": 0, "log_level": 0}
        self._producer = Producer({"bootstrap.servers": broker, "reconnect.backoff.max.ms": 500, **options})
        self._topics, self._partition_counts, self._rng = topics, partition_counts, rng
        self._failures: list[object] = []

    def send_events(self, events: Sequence[Event], duration_s: float) -> None:
        burst_count, rng = max(1, round(duration_s / _BURST_INTERVAL_S)), self._rng
        for burst in range(burst_count):
            for event in events[len(events) * burst // burst_count : len(events) * (burst + 1) // burst_count]:
                stream, key, value = build_message(event)
                is_tombstone = event.ts is None and isinstance(event, User) and rng.random() < 0.5
                for _ in range(2 if rng.random() < 0.02 else 1):
                    is_routed = rng.random() < 0.9
                    partition = compute_partition(event.user_id, self._partition_counts[stream]) if is_routed else None
                    self._produce_message(
                        stream, key if is_routed or is_tombstone else None, None if is_tombstone else value, partition
                    )
            self._producer.poll(0)
            time.sleep(_BURST_INTERVAL_S)

    def send_items(self, items: Sequence[Item]) -> None:
        for item in items:
            self._produce_message(*build_message(item), None)
        self.flush_messages()

    def withdraw_item(self, item: Item) -> None:
        """Send a withdrawal in one of three forms to a random partition, then an older record that must not undo it."""
        now_ms = time.time_ns() // 1_000_000
        _, key, undated = build_message(Item(item.item_id, available=False))
        dated = build_message(Item(item.item_id, now_ms, available=False))[2]
        self._produce_message("items", key, self._rng.choice((undated, dated, None)), None)
        self._produce_message(*build_message(replace(item, ts=now_ms - entry_format.DAY_MS)), None)

    def send_campaign(self, campaign: Campaign) -> None:
        """Send `campaign`, then an older deletion that must not undo it."""
        for record in (campaign, Campaign(campaign.campaign_id, campaign.version - 1, deleted=True)):
            self._produce_message(*build_message(record), None)

    def flush_messages(self) -> None:
        if self._producer.flush(300) or self._failures:
            raise RuntimeError(f"the broker did not acknowledge every event: {self._failures[:3]}")

    def _produce_message(self, stream: str, key: bytes | None, value: bytes | None, partition: int | None) -> None:
        partition = self._rng.randrange(self._partition_counts[stream]) if partition is None else partition
        self._producer.produce(self._topics.get_name(stream), value, key, partition, on_delivery=self._record_failure)

    def _record_failure(self, error: object, _: object) -> None:
        if error:
            self._failures.append(error)
