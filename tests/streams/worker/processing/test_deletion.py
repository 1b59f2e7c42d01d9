"""Deleting a user from the table, the feed and the archive."""

import time
from urllib.request import Request as HttpRequest
from urllib.request import urlopen

import pytest

from model.profiles import entry_format, profile_rows
from model.records.record_types import Behaviour, Review, User
from offline.data.event_log import EventLog
from streams.archive.copying import archive_topics
from streams.kafka.partitioner import compute_partition
from streams.settings import ArchiveSettings
from tests.fixtures.harness import NOW_MS, make_behaviour_events
from tests.support import audit


def test_deletion_erases_the_row_tombstones_the_list_and_survives_a_replay(harness):
    events = make_behaviour_events("leaves", 5)
    harness.send_records(*events)
    harness.send_records(User("leaves", deleted=True))
    harness.send_records(*events)
    assert profile_rows.is_erased(audit.read_changelog_rows(harness.cluster, harness.topics)["leaves"])
    assert [recommendation is None for recommendation in harness.read_lists("leaves")] == [False, True]


def test_a_null_value_on_the_users_topic_deletes_the_user(harness):
    harness.send_records(*make_behaviour_events("nulled", 2))
    harness.produce_raw(
        "users", [{"key": "nulled", "value": None, "partition": (compute_partition("nulled", 4) + 1) % 4}]
    )
    assert profile_rows.is_erased(audit.read_changelog_rows(harness.cluster, harness.topics)["nulled"])
    assert harness.read_lists("nulled")[-1] is None


@pytest.mark.parametrize("route", ["topic", "http"])
def test_a_deletion_erases_all_received_events_and_only_a_later_one_starts_a_new_profile(
    harness, bundle, route, tmp_path
):
    user, future_ts = f"fast-clock-{route}", NOW_MS + 3 * 3_600_000
    events = [Behaviour(user, f"p{index}", future_ts + index) for index in range(100)]
    events += [Review(user, bundle.items[0].item_id, 5, "Quiet"), User(user, attributes={"age": "25-34"})]
    harness.send_records(*events)
    archive_topics(harness.cluster, harness.topics, tmp_path, ArchiveSettings())
    if route == "http":
        urlopen(HttpRequest(f"{harness.worker.url}/v1/users/{user}", method="DELETE")).close()
    harness.send_records(*[User(user, deleted=True)] * (route == "topic"))

    def assert_all_stores_match(expected_events):
        archive_topics(harness.cluster, harness.topics, tmp_path, ArchiveSettings())
        event_log = EventLog.from_directory(tmp_path)
        (archived_row,) = event_log.build_profile_rows([event_log.user_index_by_id[user]], entry_format.TIME_MASK)
        expected = (
            profile_rows.get_entries(audit.compute_expected_rows(expected_events)[user]).tolist()
            if expected_events
            else []
        )
        assert (
            profile_rows.get_entries(audit.read_changelog_rows(harness.cluster, harness.topics)[user]).tolist()
            == expected
        )
        assert profile_rows.get_entries(archived_row).tolist() == expected
        assert (harness.read_lists(user)[-1] is None) == (not expected_events)
        assert user not in {review.user_id for review in event_log.reviews}

    assert_all_stores_match([])
    harness.send_records(*events)
    assert_all_stores_match([])
    later_event = Behaviour(user, "later", time.time())
    harness.send_records(later_event, *events)
    assert_all_stores_match([later_event])
