from hypothesis import given
from hypothesis import strategies as st

from model.profiles import profile_rows
from model.profiles.attributes import get_attribute_numbers, has_attribute, quantize_numbers
from model.records.record_types import User
from tests.model.profiles.test_profile_rows import merge_events


def get_entries(*attribute_sets):
    return profile_rows.get_entries(
        merge_events([User("u", ts, attributes=attributes) for ts, attributes in enumerate(attribute_sets)])
    )


def test_numbers_and_dates_are_readable_and_other_values_can_be_tested():
    entries = get_entries({"Age": "41", "kids": [3, 7], "free": "2027-03-01T02:00+02:00", "airport": "LIS", "x": "nan"})
    assert [sorted(get_attribute_numbers(entries, name)) for name in ("age", "kids", "free", "airport", "x")] == [
        [41],
        [3, 7],
        [1_803_859_200],
        [],
        [],
    ]
    assert has_attribute(entries, "airport", "lis") and not has_attribute(entries, "airport", "opo")


def test_a_later_record_replaces_the_numbers():
    assert not len(get_attribute_numbers(get_entries({"age": 41}, {"airport": "LIS"})))


@given(st.integers(-(10**11), 10**11) | st.integers(-(10**8), 10**8).map(lambda cents: cents / 100))
def test_a_stored_number_equals_the_quantized_one(value):
    (stored,) = get_attribute_numbers(get_entries({"budget": value}), "budget")
    assert stored == quantize_numbers(value) and (stored == value or isinstance(value, float))
