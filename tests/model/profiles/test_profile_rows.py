import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.errors import UserError
from model.kernels.hash_table import build_table
from model.profiles import entry_format, profile_rows
from model.profiles.event_batch import EventBatch
from model.profiles.profile_rows import ProfileBatch
from model.profiles.vocabulary import Vocabulary, tokenize_profiles
from model.records import geo
from model.records.fields import GEOHASH_ALPHABET
from model.records.record_types import Behaviour, Location, Review, Travel, User
from offline.data.event_log import EventLog

START_S, DAY_S = 1_700_000_000, 86_400


def merge_events(*batches, row=None):
    for events in batches:
        batch = EventBatch()
        for event in events:
            batch.add_event(event, event.ts or 5)
        (row,) = profile_rows.merge_batch(ProfileBatch.from_rows([row]), *batch.to_arrays())[0].to_rows()
    return row


def get_entries_of_kind(row, kind):
    entries = profile_rows.get_entries(row)
    return entries[entry_format.get_kind(entries[:, 0]) == kind]


times = st.integers(0, 120).map(lambda index: START_S + index * DAY_S // 3)
names = st.sampled_from("abcdefg")
events = st.one_of(
    st.builds(Behaviour, st.just("u"), names, times, st.sampled_from(["view", "buy"]), st.none() | names),
    st.builds(Location, st.just("u"), times, geohash=st.sampled_from(["wtw37", "wtw38", "u4"])),
    st.builds(Location, st.just("u"), times, geohash=st.just("dr5ru")),
    st.builds(Travel, st.just("u"), names, times, st.sampled_from(["click", "book"])),
    st.builds(Review, st.just("u"), names, st.just(4), st.just("quiet rooms, lovely breakfast"), st.none() | times),
    st.builds(User, st.just("u"), st.none() | times, attributes=st.dictionaries(names, names, max_size=2)),
)
deletions = st.lists(st.builds(User, st.just("u"), times, st.just(True)), max_size=2)


@given(st.lists(events, min_size=60, max_size=120) | st.lists(events), deletions, st.randoms(use_true_random=True))
def test_merging_is_independent_of_order_batching_and_duplicates(history, deleted, rng):
    history += deleted
    expected = merge_events(history)
    redelivered = history + rng.choices(history, k=len(history) // 2)
    rng.shuffle(redelivered)
    batch_size = rng.randint(1, 20)
    assert (
        merge_events([], *(redelivered[index : index + batch_size] for index in range(0, len(redelivered), batch_size)))
        == expected
    )
    assert merge_events(history, row=expected) == expected


@given(st.lists(events.filter(lambda event: event.ts is not None), min_size=1, max_size=80), times)
def test_the_log_gives_the_row_that_a_worker_held_at_that_time(history, as_of_s):
    (row,) = EventLog.from_records(history).build_profile_rows([0], [as_of_s * 1000])
    assert row == merge_events([event for event in history if event.ts <= as_of_s * 1000])


def test_an_old_location_never_replaces_a_newer():
    """Metarank 580."""
    oldest, middle, newest = (
        Location("u", index, geohash=cell) for index, cell in enumerate(["dr5ru", "wtw37", "u4pru"], 1)
    )
    row = merge_events([newest], [oldest], [middle])
    assert row == merge_events([oldest], [middle], [newest])
    assert geo.decode_cell(int(profile_rows.get_entries(row)[0, 1])) == "u4pru"


def test_a_burst_of_events_keeps_the_row_bounded_and_evicts_no_other_kind():
    """Metarank 1543."""
    burst = [Behaviour("u", str(index), START_S + index) for index in range(100_000)]
    booking = Travel("u", "hotel", START_S - DAY_S, "book")
    row = merge_events([booking], burst)
    assert len(row) == len(merge_events([booking], burst[:100]))
    assert (
        entry_format.get_timestamp(get_entries_of_kind(row, entry_format.SHOP)[:, 0]).min()
        == (START_S + 100_000 - 32) * 1000
    )
    assert get_entries_of_kind(row, entry_format.BOOKING)[:, 1].tolist() == [entry_format.hash_item_id("hotel")]


def test_a_purchase_outlives_later_views_and_everyday_purchases():
    tent = Behaviour("u", "tent", START_S, "buy", "camping")
    views = [Behaviour("u", f"v{index}", START_S + 1 + index, "view", f"c{index}") for index in range(500)]
    purchases = [Behaviour("u", f"p{index}", START_S + 1 + index, "buy", f"c{index % 9}") for index in range(500)]
    for later_events in (views, purchases, views + purchases):
        products = entry_format.get_product_hash(profile_rows.get_entries(merge_events([tent], later_events))[:, 1])
        assert entry_format.hash_product_id("tent") in products and len(products) <= 32 + 48 + 16


def test_a_view_outlives_later_views_in_a_few_other_categories():
    views = [Behaviour("u", f"v{index}", START_S + 1 + index, "view", f"c{index % 9}") for index in range(500)]
    row = merge_events([Behaviour("u", "tent", START_S, "view", "camping")], views)
    assert entry_format.hash_product_id("tent") in entry_format.get_product_hash(profile_rows.get_entries(row)[:, 1])


@pytest.mark.parametrize(
    ("days_at_home", "days_away", "expected"), [(2, 1, "wtw37"), (60, 14, "wtw37"), (60, 20, "u09")]
)
def test_home_outlasts_a_trip_and_follows_a_move(days_at_home, days_away, expected):
    start_s = 20_000 * DAY_S
    at_home = [Location("u", start_s - (1 + day) * DAY_S, geohash="wtw37") for day in range(days_at_home)]
    away = [
        Location("u", start_s + day * DAY_S + index, geohash="u09t" + letter)
        for day in range(days_away)
        for index, letter in enumerate(GEOHASH_ALPHABET)
    ]
    vocabulary = Vocabulary(build_table(np.zeros(0, np.int64)), False)
    tokens = tokenize_profiles(ProfileBatch.from_rows([merge_events(at_home, away)]), vocabulary)
    assert geo.decode_cell(int(tokens.home_cells[0])).startswith(expected)
    assert geo.decode_cell(int(tokens.current_cells[0])) == "u09tz"


@pytest.mark.parametrize("seed", range(5))
def test_full_long_term_tiers_are_independent_of_order(seed):
    rng = random.Random(seed)
    history = []
    for _ in range(600):
        ts, category = START_S + rng.randrange(90 * DAY_S), rng.choice([None, f"c{rng.randrange(80)}"])
        history.append(Behaviour("u", str(rng.randrange(150)), ts, rng.choice(["view", "cart", "buy"]), category))
        history.append(Location("u", ts, geohash="u09t" + rng.choice(GEOHASH_ALPHABET)))
    expected = merge_events(history)
    assert len(profile_rows.get_entries(expected)) > 32 + 16 + 32
    assert merge_events(*([event] for event in rng.sample(history * 2, 2 * len(history)))) == expected


def test_pings_from_one_cell_count_once_a_day():
    pings = [Location("u", 20_000 * DAY_S + index * 600, geohash="wtw37") for index in range(3 * 144)]
    assert len(profile_rows.get_entries(merge_events(pings))) == 3


def test_a_users_record_replaces_all_earlier_attributes():
    old, new = (
        User("u", START_S, attributes={"age": 30, "job": "chef"}),
        User("u", START_S + 1, attributes={"age": "30s"}),
    )
    assert profile_rows.get_entries(merge_events([new], [old]))[:, 1].tolist() == [
        entry_format.hash_attribute("age", "30s")
    ]


def test_deletion_survives_replay_and_expiry_but_not_later_events():
    history = [Travel("u", "a", START_S), Location("u", START_S + 1, geohash="wtw37")]
    erased = merge_events(history, [User("u", START_S + 2, deleted=True)], history)
    assert profile_rows.is_erased(erased)
    returned = merge_events([Travel("u", "b", START_S + 3)], row=erased)
    assert not profile_rows.is_erased(returned)
    assert get_entries_of_kind(returned, entry_format.TRIP)[:, 1].tolist() == [entry_format.hash_item_id("b")]
    assert profile_rows.is_erased(merge_events(history, row=profile_rows.expire_row(returned)))
    assert profile_rows.expire_row(merge_events(history)) is None


def test_the_category_filter_rejects_other_shopping():
    batch = EventBatch(["Luggage"])
    kept = [batch.add_event(Behaviour("u", "x", START_S, category=name), 0) for name in ("luggage", "soap", None)]
    assert kept == [True, False, True]


def test_a_booking_outlives_hundreds_of_later_ones_in_any_order():
    bookings = [Travel("u", f"hotel {index % 300}", START_S + index * DAY_S // 4, "book") for index in range(900)]
    row = merge_events(bookings)
    assert sorted(get_entries_of_kind(row, entry_format.BOOKING)[:, 1]) == sorted(
        entry_format.hash_item_id(f"hotel {index}") for index in range(300)
    )
    assert merge_events(*([booking] for booking in random.Random(0).sample(bookings, 900))) == row


def test_the_number_of_bookings_kept_is_bounded():
    row = merge_events([Travel("u", f"hotel {index}", START_S + index, "book") for index in range(3000)])
    assert len(profile_rows.get_entries(row)) == entry_format.ENTRY_KINDS[entry_format.BOOKING].tiers[0].limit


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (Location("u", START_S + 60, geohash="wtw37"), profile_rows.UNCHANGED),
        (Location("u", START_S + 120, geohash="wtw37"), profile_rows.REFRESHED),
        (Location("u", START_S + DAY_S, geohash="wtw37"), profile_rows.REFRESHED),
        (Behaviour("u", "tent", START_S + 1), profile_rows.REFRESHED),
        (Behaviour("u", "tent", START_S + DAY_S), profile_rows.CHANGED),
        (Location("u", START_S + 120, geohash="dr5ru"), profile_rows.CHANGED),
        (Behaviour("u", "tent", START_S + 1, "buy"), profile_rows.CHANGED),
    ],
)
def test_a_merge_distinguishes_a_repeated_event_from_a_new_one(event, expected):
    cells = [Location("u", START_S, geohash="dr5ru"), Location("u", START_S + 60, geohash="wtw37")]
    batch = EventBatch()
    batch.add_event(event, event.ts)
    assert (
        profile_rows.merge_batch(
            ProfileBatch.from_rows([merge_events([*cells, Behaviour("u", "tent", START_S)])]), *batch.to_arrays()
        )[1]
        == expected
    )


def test_erasing_an_event_by_its_earlier_arrival_is_a_change():
    event, row = Behaviour("u", "tent", START_S + 3600), None
    for record, arrival_s in ((User("u", START_S, deleted=True), START_S), (event, START_S + 1), (event, START_S - 1)):
        batch = EventBatch()
        batch.add_event(record, arrival_s * 1000)
        merged, changes = profile_rows.merge_batch(ProfileBatch.from_rows([row]), *batch.to_arrays())
        (row,) = merged.to_rows()
        assert changes == profile_rows.CHANGED and profile_rows.is_erased(row) == (arrival_s <= START_S)


ENTRIES_AS_STORED = "000000d0ca9f171322b805d1ee060000000000d0ca9f170b67f0cc0300000000030000d0ca9f170302dda8d06c600362"


def test_format_2_stays_as_stored_and_format_1_migrates_to_it():
    history = [
        Behaviour("u", "tent", START_S, "buy", "camping"),
        Location("u", START_S, geohash="wtw37"),
        Travel("u", "7", START_S),
    ]
    row = merge_events(history)
    assert row.hex() == "02" + "00" * 23 + ENTRIES_AS_STORED
    format_1 = (1 | START_S << 16).to_bytes(24, "little") + bytes.fromhex(ENTRIES_AS_STORED)
    assert profile_rows.get_stored_entries(format_1).tobytes() == profile_rows.get_stored_entries(row).tobytes()
    assert profile_rows.get_write_time(ProfileBatch.from_rows([format_1]).headers) == START_S
    with pytest.raises(UserError, match="newer Tripcast"):
        ProfileBatch.from_rows([b"\x03" + row[1:]])


def test_a_deletion_covers_future_dated_events_in_a_row_of_format_1():
    format_1 = (1 | START_S - 3600 << 16).to_bytes(24, "little") + bytes.fromhex(ENTRIES_AS_STORED)
    assert profile_rows.is_erased(merge_events([User("u", START_S - 1800, deleted=True)], row=format_1))
