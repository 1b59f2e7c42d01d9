"""The deletion rule in the row merge, the event log and the archive, compared with a reference implementation."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.profiles import deletion, entry_format, profile_rows
from model.profiles.event_batch import EventBatch
from model.records.record_types import Behaviour, Location, Review, Travel, User
from offline.data.event_log import EventLog
from streams.archive import retention
from streams.archive.deletions import DeletionStates
from streams.archive.rows import ReceivedRecord, build_data_frame
from streams.archive.store import open_store
from streams.kafka.sender import build_message

START_MS, MINUTE_MS, HOUR_MS = 1_700_000_000_000, 60_000, 3_600_000


def merge_in_batches(*batches):
    """Each batch is pairs of a record and its arrival time."""
    row = None
    for pairs in batches:
        batch = EventBatch()
        for record, arrival_ms in pairs:
            batch.add_event(record, arrival_ms)
        row = profile_rows.merge_entries(row, batch.to_arrays()[1])
    return row


@st.composite
def histories(draw):
    """Events with distinct tokens and timestamps, some of them resent, and one deletion."""
    pairs = []
    for index in range(draw(st.integers(0, 12))):
        arrival_ms = START_MS + draw(st.integers(0, 100)) * MINUTE_MS
        ts = arrival_ms + draw(st.sampled_from([-HOUR_MS, -1000, MINUTE_MS, HOUR_MS, 20 * HOUR_MS])) + index
        options = [
            Behaviour("u", f"p{index}", ts),
            Location("u", ts, index, index),
            Travel("u", f"t{index}", ts, "book"),
            Review("u", f"h{index}", 4, ts=ts),
            Review("u", f"h{index}", 4),
        ]
        event = draw(st.sampled_from(options))
        pairs += [
            (event, arrival_ms + delay) for delay in (0, *draw(st.lists(st.integers(1, 30 * HOUR_MS), max_size=2)))
        ]
    arrival_ms = START_MS + draw(st.integers(0, 100)) * MINUTE_MS
    return pairs, (User("u", draw(st.sampled_from([None, arrival_ms, arrival_ms - HOUR_MS])), deleted=True), arrival_ms)


def find_survivors(pairs, deletion_pair):
    record, received_ms = deletion_pair
    deleted_ms = record.ts or received_ms
    erased = [
        event
        for event, arrival_ms in pairs
        if event.ts is None or event.ts <= deleted_ms or (arrival_ms < event.ts and arrival_ms <= received_ms)
    ]
    return [(event, arrival_ms) for event, arrival_ms in pairs if event not in erased]


@given(histories(), st.randoms(use_true_random=True))
def test_a_row_keeps_exactly_the_survivors_in_any_order(history, rng):
    pairs, deletion_pair = history
    shuffled = rng.sample([*pairs, deletion_pair], len(pairs) + 1)
    row = merge_in_batches(*([pair] for pair in shuffled))
    assert row == merge_in_batches([*pairs, deletion_pair])
    assert np.array_equal(
        profile_rows.get_entries(row), profile_rows.get_entries(merge_in_batches(find_survivors(*history)))
    )


@pytest.mark.slow
@settings(max_examples=40)
@given(histories(), st.randoms(use_true_random=True))
def test_the_archive_and_the_log_keep_exactly_the_survivors(tmp_path_factory, history, rng):
    pairs, deletion_pair = history
    directory, today = tmp_path_factory.mktemp("archive"), date(2024, 1, 1)
    with open_store(directory) as store:
        for record, arrival_ms in sorted([*pairs, deletion_pair], key=lambda pair: pair[1]):
            dated = record if record.ts else type(record)(**{**_get_fields(record), "ts": arrival_ms})
            store.add_part(
                build_message(record)[0],
                today,
                build_data_frame(build_message(record)[0], [ReceivedRecord(dated, arrival_ms, not record.ts)]),
            )
            if rng.random() < 0.2:
                store.commit()
                retention.erase_deleted_users(store, DeletionStates(store), today)
        store.commit()
        retention.erase_deleted_users(store, DeletionStates(store), today)
    (row,) = EventLog.from_directory(directory).build_profile_rows([0], entry_format.TIME_MASK)
    assert np.array_equal(
        profile_rows.get_entries(row), profile_rows.get_entries(merge_in_batches(find_survivors(*history)))
    )


def _get_fields(record):
    return {name: getattr(record, name) for name in record.__struct_fields__}


@pytest.mark.parametrize("count", [40, deletion.MAX_ERASED_TIMESTAMPS - 1, 3000])
def test_evicted_events_stay_deleted_when_resent(count):
    events = [Behaviour("u", f"p{index}", START_MS + HOUR_MS + index) for index in range(count)]
    batches = [(event, START_MS) for event in events], [(User("u", deleted=True), START_MS + 1)]
    row = merge_in_batches(*batches, [(event, START_MS + 2 * HOUR_MS) for event in events])
    assert profile_rows.is_erased(row) and profile_rows.expire_row(row)[24:] == row[24:]
    assert len(profile_rows.get_deletion_state(row)) <= 1 + deletion.MAX_ERASED_TIMESTAMPS
    later_event = Behaviour(
        "u", "later", START_MS + (MINUTE_MS if count < deletion.MAX_ERASED_TIMESTAMPS else 2 * HOUR_MS)
    )
    assert len(profile_rows.get_entries(merge_in_batches(*batches, [(later_event, later_event.ts)]))) == 1


def test_a_deletion_that_is_redelivered_keeps_the_new_profile():
    record = User("u", START_MS, deleted=True)
    row = merge_in_batches(
        [(record, START_MS)], [(Behaviour("u", "p", START_MS + HOUR_MS), START_MS + 1)], [(record, START_MS + 2)]
    )
    assert len(profile_rows.get_entries(row)) == 1


@pytest.mark.parametrize("kind", range(len(entry_format.ENTRY_KINDS)))
def test_every_kind_of_entry_is_deleted_and_expired(kind):
    row = profile_rows.merge_entries(
        None, np.array([[kind << entry_format.KIND_SHIFT | START_MS << entry_format.TIME_SHIFT, 7]])
    )
    batch = EventBatch()
    batch.add_event(User("u", START_MS, deleted=True), START_MS)
    assert len(profile_rows.get_entries(row)) == 1 and profile_rows.expire_row(row) is None
    assert profile_rows.is_erased(profile_rows.merge_entries(row, batch.to_arrays()[1]))


def test_in_files_an_undated_deletion_erases_everything_and_undated_records_never_restore_the_profile():
    fast_clock = Behaviour("u", "p", np.datetime64("now", "s").astype(int).item() + 3600)
    undated = [Review("u", "h", 5), User("u", attributes={"age": 30})]
    for records in ([User("u", deleted=True), fast_clock, *undated], [User("u", START_MS, deleted=True), *undated]):
        log = EventLog.from_records(records)
        assert profile_rows.is_erased(log.build_profile_rows([0], entry_format.TIME_MASK)[0]) and not log.reviews
