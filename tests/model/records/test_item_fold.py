import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.records.codec import decode_record
from model.records.item_fold import ItemFold
from model.records.record_types import Arrival, Item, Request
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from streams.tools.replay import batch_in_time_order

START_MS = 1_700_000_000_000


def make_record(arrival_ms, ts=None, available=None, partition=0, offset=0, price=None):
    return Item("a", ts, price=price, available=available, arrival=Arrival(arrival_ms, partition, offset))


def fold_item(records):
    return ItemFold(records).get_item("a")


times = st.integers(0, 3).map(lambda index: START_MS + index * 1000)
fields = st.tuples(times, st.none() | times, st.sampled_from([None, False]), st.integers(0, 1))
histories = st.lists(fields, min_size=1, max_size=8).map(
    lambda rows: [make_record(*row, offset=index, price=index) for index, row in enumerate(rows)]
)


@given(histories, st.randoms(use_true_random=True))
def test_an_item_is_independent_of_order_duplicates_and_compaction(records, rng):
    shuffled = rng.sample(records * 2, 2 * len(records))
    split = rng.randrange(len(shuffled))
    compacted = [*ItemFold(shuffled[:split]).get_versions("a"), *shuffled[split:]]
    assert fold_item(shuffled) == fold_item(compacted) == fold_item(records)


@pytest.mark.parametrize(
    ("records", "is_available"),
    [
        ([make_record(START_MS), make_record(START_MS + 1, available=False, partition=1)], False),
        ([make_record(START_MS, offset=9), make_record(START_MS, available=False, partition=1)], False),
        ([make_record(START_MS, available=False), make_record(START_MS, offset=1)], True),
        ([make_record(START_MS, ts=START_MS + 3_600_000), make_record(START_MS + 1, available=False)], False),
        ([make_record(START_MS), make_record(START_MS + 1, ts=START_MS - 5000, available=False)], False),
        ([make_record(START_MS, available=False), make_record(START_MS + 1, ts=START_MS - 5000)], False),
        ([make_record(START_MS + 400, available=False), make_record(START_MS + 500, ts=START_MS)], True),
        ([make_record(START_MS, ts=START_MS, available=False), make_record(START_MS + 1, ts=START_MS - 1)], False),
        ([make_record(START_MS, ts=START_MS, available=False), make_record(START_MS + 1)], True),
    ],
)
def test_conflicting_records_resolve_by_ts_and_arrival(records, is_available):
    assert (fold_item(records).available is not False) == is_available


@pytest.mark.parametrize(
    ("rows", "is_available"),
    [
        ([(START_MS, None), (None, False)], False),
        ([(START_MS, False), (None, None)], True),
        ([(None, False), (START_MS, None)], True),
    ],
)
def test_file_row_order_determines_availability_in_training_and_recommend(bundle, rows, is_available):
    item = bundle.items[0]
    log = EventLog.from_records(Item(item.item_id, ts, place=item.place, available=available) for ts, available in rows)
    (recommendation,) = recommend_from_log(bundle, Rules(), log, [Request("u", place=item.place, k=500)])
    assert (item.item_id in [pick.item_id for pick in recommendation.items]) == is_available
    assert (log.catalogue[0].available is not False) == is_available


@given(st.lists(st.tuples(st.none() | times, st.sampled_from([None, False])), min_size=1, max_size=6))
def test_a_replay_resolves_an_item_the_same_as_its_file(rows):
    def read_file():
        return [Item("a", ts, price=index, available=available) for index, (ts, available) in enumerate(rows)]

    now_ms = START_MS + 10**9
    replayed = [
        decode_record("items", value, now_ms)
        for batch in batch_in_time_order([("items", read_file())], 100)
        for value in batch["value"]
    ]
    for offset, item in enumerate(replayed):
        item.arrival = item.arrival or Arrival(now_ms, 0, offset)
    assert [fold_item(replayed)] == EventLog.from_records(read_file()).catalogue
