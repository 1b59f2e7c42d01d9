import pytest
from aiokafka import TopicPartition

from streams.worker.adapter import Fetch
from streams.worker.processing.offsets import OffsetTracker

TP = TopicPartition("behaviour", 0)


class FakeConsumer:
    """Replaces `BatchConsumer`, whose fetches Faust may drop."""

    def __init__(self):
        self.positions, self.kafka = {}, self

    def resume_from_offset(self, tp, offset):
        self.positions[tp] = offset

    def last_stable_offset(self, tp):
        return 100

    def fetch_records(self, record_count):
        self.positions[TP] += record_count
        return Fetch(TP, self.positions[TP] - record_count, self.positions[TP], 25, [])


@pytest.fixture
def consumer():
    return FakeConsumer()


@pytest.fixture
def tracker(consumer):
    tracker = OffsetTracker(consumer)
    tracker.committable[TP] = 10
    tracker.start_partition(TP)
    return tracker


def test_a_fetch_after_a_dropped_one_seeks_back(consumer, tracker):
    consumer.fetch_records(5)
    assert not tracker.admit_fetch(consumer.fetch_records(5))
    assert consumer.positions[TP] == 10
    assert tracker.admit_fetch(consumer.fetch_records(7))


def test_a_dropped_last_fetch_is_detected_but_an_in_flight_one_is_not(consumer, tracker):
    in_flight = consumer.fetch_records(5)
    tracker.check_idle_positions()
    assert tracker.admit_fetch(in_flight)
    consumer.fetch_records(5)
    tracker.check_idle_positions()
    assert consumer.positions[TP] == 20
    tracker.check_idle_positions()
    assert consumer.positions[TP] == 15


def test_offsets_are_not_committable_while_their_batch_has_a_held_list(tracker):
    tracker.finish_batch(1, {TP: 20}, oldest_held_batch=None)
    tracker.finish_batch(2, {TP: 30}, oldest_held_batch=2)
    tracker.finish_batch(3, {TP: 40}, oldest_held_batch=2)
    assert (tracker.committable[TP], tracker.compute_lag()) == (20, 60)
    tracker.finish_batch(4, {}, oldest_held_batch=3)
    assert tracker.committable[TP] == 30


def test_only_offsets_below_the_first_highwater_count_as_a_replay(consumer, tracker):
    fetches = [
        consumer.fetch_records(10),
        consumer.fetch_records(10),
        consumer.fetch_records(10)._replace(highwater=99),
    ]
    assert all(map(tracker.admit_fetch, fetches))
    assert [tracker.is_replay(fetch) for fetch in fetches] == [True, True, False]
